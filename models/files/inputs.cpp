#include "models/files/inputs.h"

#include <cstring>

#include "models/audio/audio_file.h"
#include "models/files/file_kind.h"
#include "models/files/image.h"
#include "models/files/input_sizes.h"
#include "models/files/literal.h"
#include "models/files/npy.h"
#include "models/files/saved_image_options.h"
#include "models/onnx/tensor_proto.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"
#include "runtime/tensor/random.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

/// Floats may be rounded; nothing else may change its value.
Tensor converted(const Tensor& value, const Signature& input, const std::string& source) {
  Tensor result = value.cast(input.dtype);
  if (!is_float(input.dtype) && value.dtype() != input.dtype &&
      result.to_vector<double>() != value.to_vector<double>()) {
    fail("input \"{}\" is {}, which cannot hold the {} values of {}", input.name,
         name_of(input.dtype), name_of(value.dtype()), source);
  }
  return result;
}

/// Repeats an image or a clip to fill the batch.
Tensor filling_batch(const Tensor& sample, const Signature& input) {
  if (!input.shape || sample.rank() < 2 || sample.shape()[0] != 1) return sample;
  return repeated_rows(sample, input.shape->front().size.value_or(1));
}

/// Integers are 0 or 1, which serves as a mask, a token and an index.
Tensor random_value(const TensorType& type, uint64_t seed) {
  if (is_float(type.dtype)) return random_uniform(type, seed);
  return random_uniform({DType::U8, type.shape}, seed, 0, 2).cast(type.dtype);
}

/// The values that the sources give, checked against the network.
class GivenInputs {
 public:
  GivenInputs(const Network& network, const InputSources& sources)
      : network_(network), sources_(sources), sizes_(network, sources) {
    if (std::error_code ignored; fs::is_directory(sources.archive, ignored)) {
      read_folder(sources.archive);
    } else if (!sources.archive.empty()) {
      read_archive(sources.archive);
    }
    for (const bool named : {true, false}) {
      for (const InputFile& file : sources.files) {
        if (file.input.empty() != named) read_file(file);
      }
    }
    // A single value fills its input, whose sizes the lists may settle.
    for (const bool lists : {true, false}) {
      for (const auto& [name, text] : sources.literals) {
        if ((text.find(',') != std::string::npos) == lists) read_literal(name, text);
      }
    }
  }

  const NamedTensors& values() const { return values_; }

  TensorType type_of(const Signature& input) const {
    if (values_.contains(input.name)) return values_.at(input.name).type();
    return {input.dtype, sizes_.shape_of(input)};
  }

 private:
  const Signature& named(const std::string& name, const fs::path& source) const {
    const Signature* input = find_input(network_, name);
    if (input == nullptr) {
      refuse_input(network_, fmt::format("there is no input \"{}\" for {}", name, source.string()));
    }
    return *input;
  }

  const Signature& next_free(const fs::path& source) const {
    for (const Signature& input : network_.inputs()) {
      if (!values_.contains(input.name) && !sources_.literals.contains(input.name)) return input;
    }
    refuse_input(network_, "no input is left for " + source.string());
  }

  void bind(const Signature& input, const Tensor& value, const fs::path& source) {
    if (values_.contains(input.name)) fail("input \"{}\" is given twice", input.name);
    sizes_.observe(input, value.shape(), source.string());
    values_[input.name] = converted(value, input, source.string());
  }

  void read_folder(const fs::path& folder) {
    for (size_t i = 0;; ++i) {
      const fs::path path = folder / fmt::format("input_{}.pb", i);
      if (!fs::exists(path)) break;
      const onnx::StoredTensor stored = onnx::read_tensor_proto(path);
      bind(i < network_.inputs().size() ? network_.inputs()[i] : named(stored.name, path),
           stored.value, path);
    }
    if (values_.empty() && !network_.inputs().empty()) {
      fail("{} holds no input_0.pb; expected a test_data_set_N folder", folder.string());
    }
  }

  void read_archive(const fs::path& path) {
    NamedTensors arrays = read_tensors(path);
    if (find_input(network_, "target") == nullptr) arrays.erase("target");  // a training set's
    for (size_t i = 0; i < network_.inputs().size(); ++i) {
      const auto unnamed = arrays.find(unnamed_array(i));
      if (unnamed == arrays.end() || find_input(network_, unnamed->first) != nullptr) continue;
      bind(network_.inputs()[i], unnamed->second, path);
      arrays.erase(unnamed);
    }
    for (const auto& [name, value] : arrays) bind(named(name, path), value, path);
  }

  void read_file(const InputFile& file) {
    const fs::path& path = file.path;
    const Signature& input = file.input.empty() ? next_free(path) : named(file.input, path);
    bind(input, value_in(path, sizes_.narrowed(input)), path);
  }

  void read_literal(const std::string& name, const std::string& text) {
    const Signature& input = named(name, text);
    bind(input, literal_value(text, sizes_.narrowed(input)), text);
  }

  Tensor value_in(const fs::path& path, const Signature& input) const {
    if (extension_of(path) == ".npy") return read_npy(path);
    if (extension_of(path) == ".pb") return onnx::read_tensor_proto(path).value;
    if (is_image_file(path)) {
      const Tensor image = image_input(read_image(path), input, or_saved(sources_.image, network_));
      return image.rank() == 4 ? filling_batch(image, input) : image;
    }
    if (is_audio_file(path)) return filling_batch(audio_input(path, input, sources_.audio), input);
    fail(
        "{}: one input comes from an .npy, .pb, JPEG, PNG or audio file; --inputs takes .npz and "
        ".safetensors",
        path.string());
  }

  const Network& network_;
  const InputSources& sources_;
  InputSizes sizes_;
  NamedTensors values_;
};

}  // namespace

Tensor repeated_rows(const Tensor& samples, int64_t count) {
  TensorType type = samples.type();
  type.shape[0] = count;
  Tensor batch(type);
  for (int64_t at = 0; at < batch.bytes(); at += samples.bytes()) {
    std::memcpy(batch.data() + at, samples.data(), std::min(samples.bytes(), batch.bytes() - at));
  }
  return batch;
}

NamedTensors bind_inputs(const Network& network, const InputSources& sources) {
  constexpr uint64_t kSeedsApart = 0x9e3779b97f4a7c15;  // from each other's and from the weights'
  const GivenInputs given(network, sources);
  NamedTensors values = given.values();
  uint64_t seed = sources.seed;
  for (const Signature& input : network.inputs()) {
    seed += kSeedsApart;
    if (values.contains(input.name)) continue;
    values[input.name] = random_value(given.type_of(input), seed);
    if (!given.values().empty()) {
      notice(fmt::format("input \"{}\" was not given, so it is random data", input.name));
    }
  }
  note_reused_axis_names(network, values);
  return values;
}

std::vector<TensorType> input_types(const Network& network, const InputSources& sources) {
  const GivenInputs given(network, sources);
  std::vector<TensorType> types;
  for (const Signature& input : network.inputs()) types.push_back(given.type_of(input));
  return types;
}

}  // namespace netlap
