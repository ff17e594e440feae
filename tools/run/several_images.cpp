#include "tools/run/several_images.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "models/data/image_folder.h"
#include "models/files/file_kind.h"
#include "runtime/base/planned_outputs.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

bool holds_images(const InputFile& file) {
  return is_image_file(file.path) || is_folder(file.path);
}

/// The name that -i gives for the input with several images, or "" if it gives none. Nothing if
/// each file has an input of its own.
std::optional<std::string> crowded_input(const Network& network, const InputSources& sources) {
  const std::vector<InputFile>& files = sources.files;
  for (const InputFile& file : files) {
    if (is_folder(file.path)) return file.input;
  }
  for (const InputFile& file : files) {
    const auto is_alike = [&](const InputFile& other) {
      return other.input == file.input && holds_images(other);
    };
    if (std::ranges::count_if(files, is_alike) < 2) continue;
    if (!file.input.empty() || files.size() + sources.literals.size() > network.inputs().size())
      return file.input;
  }
  return std::nullopt;
}

}  // namespace

std::optional<ImageSeries> find_image_series(const Arguments& arguments, const Network& network,
                                             InputSources sources) {
  std::vector<InputFile>& files = sources.files;
  std::optional<std::string> input = crowded_input(network, sources);
  if (!input && arguments.operands.size() > 1) {
    // A shell expands "-i *.jpg" to one value and many operands.
    const auto last = std::find_if(files.rbegin(), files.rend(), holds_images);
    input = last != files.rend() ? last->input : "";
  }
  if (!input) return std::nullopt;
  for (size_t i = 1; i < arguments.operands.size(); ++i) {
    if (holds_images(files.emplace_back(InputFile{*input, arguments.operands[i]}))) continue;
    fail(
        "unexpected argument \"{}\", which is neither a JPEG or PNG file nor a folder; other "
        "inputs "
        "go after -i",
        arguments.operands[i]);
  }
  const auto is_other = [&](const InputFile& file) {
    return file.input != *input || !holds_images(file);
  };
  const auto place = std::ranges::find_if_not(files, is_other) - files.begin();
  ImageSeries series;
  for (const InputFile& file : files) {
    if (is_other(file)) continue;
    const std::vector<fs::path> found =
        is_folder(file.path) ? list_images(file.path) : std::vector{file.path};
    if (found.empty()) fail("{} holds no JPEG or PNG image", file.path.string());
    series.images.insert(series.images.end(), found.begin(), found.end());
  }
  for (const fs::path& image : series.images) PlannedOutputs::expect_spared(image);
  std::erase_if(files, std::not_fn(is_other));
  files.insert(files.begin() + place, {*input, series.images[0]});
  series.sources = std::move(sources);
  series.place = place;
  return series;
}

void StackedOutputs::add(const fs::path& image, const std::vector<Tensor>& outputs, int64_t batch) {
  std::vector<Tensor> rows;
  for (const Tensor& output : outputs) {
    TensorType type = output.type();
    if (type.rank() > 0 && type.shape[0] == batch) type.shape.erase(type.shape.begin());
    if (!images_.empty() && images_[0][rows.size()].type() != type) {
      fail(
          "-o needs outputs of one shape, but {} gives {} and the first image {}; --shape makes "
          "all "
          "images one size",
          image.string(), to_string(type), to_string(images_[0][rows.size()].type()));
    }
    rows.emplace_back(type, output.memory());
  }
  images_.push_back(std::move(rows));
}

std::vector<Tensor> StackedOutputs::stacked() const {
  std::vector<Tensor> outputs;
  for (const Tensor& first : images_.at(0)) {
    TensorType type = first.type();
    type.shape.insert(type.shape.begin(), std::ssize(images_));
    const Tensor all(type);
    for (int64_t i = 0; i < std::ssize(images_); ++i) {
      std::memcpy(all.data() + i * first.bytes(), images_[i][outputs.size()].data(), first.bytes());
    }
    outputs.push_back(all);
  }
  return outputs;
}

}  // namespace netlap
