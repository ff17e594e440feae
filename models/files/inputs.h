#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "models/audio/audio_input.h"
#include "models/files/image_input.h"
#include "models/network.h"
#include "runtime/base/error.h"

namespace netlap {

/// An .npy, .pb, image or audio file.
struct InputFile {
  std::string input;  ///< if empty, the first that has no value yet
  std::filesystem::path path;
};

/// Where a network's inputs come from, and the sizes of those that are made up.
struct InputSources {
  std::vector<InputFile> files;
  /// An .npz or .safetensors file, bound by name, or a folder of input_N.pb, bound by position.
  std::filesystem::path archive;
  std::optional<int64_t> batch;  ///< the size of each dynamic first axis; 1 if nothing says
  std::map<std::string, int64_t> dimensions;
  std::map<std::string, Shape> shapes;
  uint64_t seed = 0;
  ImageOptions image;
  AudioOptions audio;
  /// Values by the input's name, written out: "85", "0.667,1,0.8" or "[[1,2],[3,4]]".
  std::map<std::string, std::string> literals;
};

/// Nothing says how large a dynamic axis of a made-up input is. The message says how to.
class UnknownSize : public InputError {
 public:
  using InputError::InputError;
};

/// A value of the declared type for every input. Those with no source are seeded random data.
/// A name or shape that does not fit throws an InputError that lists the right ones.
NamedTensors bind_inputs(const Network& network, const InputSources& sources);

/// The samples along axis 0, of which there must be some, over and over until they are `count`.
Tensor repeated_rows(const Tensor& samples, int64_t count);

/// The types that `bind_inputs` would give, in the order of the inputs, without making up data.
std::vector<TensorType> input_types(const Network& network, const InputSources& sources);

}  // namespace netlap
