#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "runtime/tensor/lazy_tensor.h"

namespace netlap {

struct StoredArray;

struct Safetensors {
  NamedTensors tensors;
  std::map<std::string, std::string> metadata;
};

struct LazySafetensors {
  LazyTensors tensors;
  std::map<std::string, std::string> metadata;
};

/// `name` is for messages.
Safetensors parse_safetensors(std::string_view bytes, const std::string& name);
Safetensors read_safetensors(const std::filesystem::path& path);
/// Reads the header only. The tensors keep the file open, so it may be replaced meanwhile.
LazySafetensors open_safetensors(const std::filesystem::path& path);
/// The same, for reading parts of the tensors.
std::map<std::string, StoredArray> index_safetensors(const std::filesystem::path& path);

/// Atomic, and the same content gives the same bytes.
void write_safetensors(const std::filesystem::path& path, const LazySafetensors& content);

}  // namespace netlap
