#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "runtime/tensor.h"

namespace netlap {

/// NumPy's .npy format, in either byte order and either axis order. `name` is for messages.
Tensor parse_npy(std::string_view bytes, const std::string& name);
Tensor read_npy(const std::filesystem::path& path);
/// NumPy has no bf16, so that is widened to f32.
std::string serialize_npy(const Tensor& tensor);

/// A zip archive of .npy files, compressed or not.
NamedTensors parse_npz(std::string_view bytes, const std::string& name);
NamedTensors read_npz(const std::filesystem::path& path);
void write_npz(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace netlap
