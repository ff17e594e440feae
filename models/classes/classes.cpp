#include "models/classes/classes.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "models/classes/head.h"
#include "models/files/file_kind.h"
#include "models/files/json.h"
#include "models/onnx/metadata.h"
#include "runtime/base/text.h"
#include "runtime/tensor/random.h"

namespace netlap {
namespace {

constexpr const char* kKey = "netlap.classes";
constexpr int64_t kVersion = 1;

/// For each class of the new head, its number in the old one, or nothing if it is new.
using Ancestry = std::vector<std::optional<int64_t>>;

std::optional<onnx::Head> head_of(const Network& network) {
  try {
    return onnx::find_head(network.document());
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// PyTorch's default for the weights and biases of linear layers and convolutions.
Tensor drawn(const onnx::Head::Operand& old, int64_t classes, uint64_t seed) {
  TensorType type = old.value.type();
  type.shape[old.place] = classes;
  const double bound = 1 / std::sqrt(static_cast<double>(old.fan_in));
  return random_uniform(type, seed, -bound, bound);
}

void inherit(const onnx::Head::Operand& old, const Ancestry& ancestry, const Tensor& value) {
  const Shape& shape = old.value.shape();
  const int64_t rows = element_count({shape.begin(), shape.begin() + old.place});
  const int64_t bytes = old.value.bytes() / rows / shape[old.place];
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < std::ssize(ancestry); ++i) {
      if (!ancestry[i]) continue;
      std::memcpy(value.data() + (row * std::ssize(ancestry) + i) * bytes,
                  old.value.data() + (row * shape[old.place] + *ancestry[i]) * bytes, bytes);
    }
  }
}

Network with_new_head(const Network& network, Ancestry ancestry, uint64_t seed) {
  constexpr uint64_t kSeedsApart = 0x6a09e667f3bcc909;  // from those of built-in weights
  if (ancestry.empty()) fail("a model needs at least one class");
  const onnx::Head head = onnx::find_head(network.document());
  for (std::optional<int64_t>& old : ancestry) {
    if (old >= head.classes) old.reset();
  }
  std::vector<Tensor> values;
  for (const onnx::Head::Operand& old : head.parameters) {
    values.push_back(drawn(old, std::ssize(ancestry), seed += kSeedsApart));
    inherit(old, ancestry, values.back());
  }
  return Network(onnx::with_head(network.document(), head, std::ssize(ancestry), values));
}

}  // namespace

ClassNames class_names(const Network& network) {
  const std::optional<std::string> text = onnx::find_metadata(network.document(), kKey);
  if (!text) return {};
  return reading(fmt::format("the class names in {}", network.name()), [&] {
    const Json json = Json::parse(*text, kKey);
    if (const int64_t version = json["version"].integer(); version != kVersion) {
      fail("they are of version {}, and this netlap reads version {}", version, kVersion);
    }
    return json["names"].texts();
  });
}

Network with_class_names(const Network& network, const ClassNames& names) {
  std::optional<std::string> text;
  if (!names.empty()) text = Json::object({{"version", kVersion}, {"names", names}}).dump(false);
  return Network(onnx::with_metadata(network.document(), kKey, text));
}

ClassNames as_saved(const ClassNames& names) {
  return Json::parse(Json(names).dump(false), kKey).texts();
}

std::optional<int64_t> classes_of_head(const Network& network) {
  const std::optional<onnx::Head> head = head_of(network);
  return head ? std::optional(head->classes) : std::nullopt;
}

std::optional<int64_t> class_count(const Network& network) {
  if (network.outputs().empty()) return std::nullopt;
  const auto& shape = network.outputs()[0].shape;
  if (shape && shape->size() == 2 && shape->back().size) return shape->back().size;
  return classes_of_head(network);
}

bool has_classes_last(const Network& network, const std::string& output) {
  const std::vector<Signature>& outputs = network.outputs();
  const auto found =
      output.empty() ? outputs.begin() : std::ranges::find(outputs, output, &Signature::name);
  if (found == outputs.end() || !found->shape || found->shape->size() < 3) return false;
  const std::optional<int64_t> second = (*found->shape)[1].size;
  const std::optional<int64_t> last = found->shape->back().size;
  if (!last || second == last) return false;
  const std::optional<int64_t> scored =
      found == outputs.begin() ? classes_of_head(network) : std::nullopt;
  return scored ? scored == last : !second;
}

Network with_classes(const Network& network, int64_t count, uint64_t seed) {
  if (class_count(network) == count) return network;
  return with_class_names(with_new_head(network, Ancestry(std::max<int64_t>(count, 0)), seed), {});
}

Network with_classes(const Network& network, const ClassNames& names, uint64_t seed) {
  const ClassNames before = class_names(network);
  if (class_count(network) == std::ssize(names) && (before.empty() || before == as_saved(names))) {
    return with_class_names(network, names);
  }
  std::map<std::string, int64_t> numbers;
  for (int64_t i = 0; i < std::ssize(before); ++i) numbers.emplace(before[i], i);
  Ancestry ancestry;
  for (const std::string& name : as_saved(names)) {
    const bool is_known = !name.empty() && numbers.contains(name);
    ancestry.push_back(is_known ? std::optional(numbers.at(name)) : std::nullopt);
  }
  return with_class_names(with_new_head(network, std::move(ancestry), seed), names);
}

Network with_classes_of(const Network& network, const NamedTensors& weights) {
  const std::optional<onnx::Head> head = head_of(network);
  if (!head) return network;
  int64_t count = 0;
  for (const onnx::Head::Operand& parameter : head->parameters) {
    const auto found = weights.find(parameter.name);
    if (found == weights.end() || found->second.rank() != parameter.value.rank()) return network;
    count = found->second.shape()[parameter.place];
  }
  return count > 0 ? with_classes(network, count, 0) : network;
}

}  // namespace netlap
