#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/error.h"
#include "runtime/tensor/tensor.h"

namespace netlap {

/// Changes ASCII letters only.
std::string lower_case(std::string text);

/// False also if the path cannot be examined.
bool is_folder(const std::filesystem::path& path);

/// In lower case, with its dot.
std::string extension_of(const std::filesystem::path& path);

/// Throws an InputError that says what to do if `bytes` is empty, a Git LFS pointer or a web page,
/// which is what a download that went wrong leaves in place of a binary file.
void reject_placeholder(std::string_view bytes, const std::string& name);

/// Calls `read`, and puts "cannot read NAME: " before the message of an InputError that it throws.
template <class Read>
auto reading(const std::string& name, Read read) {
  try {
    return read();
  } catch (const InputError& error) {
    throw InputError("cannot read " + name + ": " + error.what());
  }
}

std::string_view bytes_of(const Tensor& tensor);

/// Throws unless the extension is .npz or .safetensors.
void expect_tensor_archive(const std::filesystem::path& path);
/// An .npz or .safetensors file, told apart by its extension. See parse_npz for `needed`.
NamedTensors read_tensors(const std::filesystem::path& path,
                          const std::vector<std::string>& needed = {});
void write_tensors(const std::filesystem::path& path, const NamedTensors& tensors);

/// What numpy.savez calls the array that it is given at `position`, without a name.
std::string unnamed_array(size_t position);

}  // namespace netlap
