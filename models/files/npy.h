#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "models/files/stored_array.h"

namespace netlap {

/// NumPy's .npy format, in either byte order and either axis order. `name` is for messages.
StoredArray index_npy(const ByteSource& file, const std::string& name);
Tensor parse_npy(std::string_view bytes, const std::string& name);
Tensor read_npy(const std::filesystem::path& path);
/// NumPy has no bf16, 8-bit floats or 4-bit integers, so those are widened.
DType numpy_type(DType dtype);

/// The elements have their `numpy_type`.
std::string serialize_npy(const Tensor& tensor);

/// A zip archive of .npy files, compressed or not. If `needed` lists any names, an array of another
/// name that cannot be read, such as one of strings, is left out with a notice.
NamedTensors parse_npz(std::string_view bytes, const std::string& name,
                       const std::vector<std::string>& needed = {});
/// The same, having checked all the data. A compressed array of more than `largest_held` bytes is
/// unpacked into a temporary file.
StoredArrays index_npz(const ByteSource& file, const std::string& name,
                       const std::vector<std::string>& needed, int64_t largest_held = INT64_MAX);
void write_npz(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace netlap
