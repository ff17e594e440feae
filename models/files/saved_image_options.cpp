#include "models/files/saved_image_options.h"

#include <algorithm>
#include <ranges>

#include "models/files/file_kind.h"
#include "models/files/json.h"
#include "models/onnx/metadata.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr const char* kKey = "netlap.image";
constexpr int64_t kVersion = 1;

using Colours = std::array<float, 3>;

std::optional<Colours> colours_of(const Json& list, double least) {
  if (list.is_null()) return std::nullopt;
  const std::vector<Json> items = list.items();
  const auto is_valid = [&](const Json& item) { return item.number() >= least; };
  if (items.size() != 3 || !std::ranges::all_of(items, is_valid))
    fail("a mean and a standard deviation need three numbers of at least {}", least);
  Colours colours{};
  std::ranges::transform(items, colours.begin(), &Json::number);
  return colours;
}

Json colours_json(const std::optional<Colours>& colours) {
  return colours ? Json::array(*colours, [](float value) { return Json(double{value}); }) : Json();
}

bool leaves_size_open(const Signature& input) {
  return !input.shape || std::ranges::any_of(*input.shape | std::views::drop(1),
                                             [](const Dimension& axis) { return !axis.size; });
}

ImageOptions parse(const std::string& text) {
  const Json json = Json::parse(text, kKey);
  if (const int64_t version = json["version"].integer(); version != kVersion) {
    fail("they are of version {}, and this netlap reads version {}", version, kVersion);
  }
  ImageOptions options{.mean = colours_of(json.get("mean", {}), 0),
                       .deviation = colours_of(json.get("std", {}), kLeastImageDeviation / 2)};
  if (const Json crop = json.get("crop", {}); !crop.is_null()) options.crop = crop.number();
  if (const Json size = json.get("size", {}); !size.is_null()) options.size = size.integer();
  const double crop = options.crop.value_or(1);
  const int64_t size = options.size.value_or(1);
  if (crop < kLeastImageCrop || crop > 1) fail("the crop cannot be {}", crop);
  if (size < 1 || size > kLargestImageSize) fail("the size cannot be {}", size);
  return options;
}

}  // namespace

ImageOptions or_saved(ImageOptions given, const Network& network) {
  const std::string text = saved_image_options(network);
  if (text.empty()) return given;
  const ImageOptions saved =
      reading(fmt::format("the image options in {}", network.name()), [&] { return parse(text); });
  if (!given.mean) given.mean = saved.mean;
  if (!given.deviation) given.deviation = saved.deviation;
  if (!given.crop) given.crop = saved.crop;
  if (!given.size) given.size = saved.size;
  return given;
}

Network with_image_options(const Network& network, const std::optional<ImageOptions>& options) {
  if (!options) return Network(onnx::with_metadata(network.document(), kKey, std::nullopt));
  const bool has_size = std::ranges::any_of(network.inputs(), leaves_size_open);
  const Json json = Json::object({{"version", kVersion},
                                  {"size", has_size ? options->size : std::nullopt},
                                  {"crop", options->crop},
                                  {"mean", colours_json(options->mean)},
                                  {"std", colours_json(options->deviation)}});
  return Network(onnx::with_metadata(network.document(), kKey, json.dump(false)));
}

std::string saved_image_options(const Network& network) {
  return onnx::find_metadata(network.document(), kKey).value_or("");
}

}  // namespace netlap
