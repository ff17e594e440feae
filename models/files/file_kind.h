#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "runtime/tensor.h"

namespace netlap {

/// In lower case, with its dot.
std::string extension_of(const std::filesystem::path& path);

/// Throws an InputError that says what to do if `bytes` is empty, a Git LFS pointer or a web page,
/// which is what a download that went wrong leaves in place of a binary file.
void reject_placeholder(std::string_view bytes, const std::string& name);

/// Throws unless the extension is .npz or .safetensors.
void expect_tensor_archive(const std::filesystem::path& path);
/// An .npz or .safetensors file, told apart by its extension.
NamedTensors read_tensors(const std::filesystem::path& path);
void write_tensors(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace netlap
