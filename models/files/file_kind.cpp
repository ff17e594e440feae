#include "models/files/file_kind.h"

#include <cctype>

#include "models/files/npy.h"
#include "models/files/safetensors.h"
#include "runtime/base/text.h"

namespace netlap {

std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

bool is_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

std::string extension_of(const std::filesystem::path& path) {
  return lower_case(path.extension().string());
}

void reject_placeholder(std::string_view bytes, const std::string& name) {
  if (bytes.empty()) fail("{} is empty", name);
  if (bytes.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the file itself; run `git lfs pull` to fetch that", name);
  }
  const std::string start = lower_case(std::string(bytes.substr(0, 64)));
  if (start.find("<!doctype html") != std::string::npos || start.starts_with("<html")) {
    fail("{} is a web page; download the raw file that it shows", name);
  }
}

std::string_view bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.data()), static_cast<size_t>(tensor.bytes())};
}

void expect_tensor_archive(const std::filesystem::path& path) {
  if (const std::string kind = extension_of(path); kind != ".npz" && kind != ".safetensors") {
    fail("{}: expected the name of an .npz or .safetensors file", path.string());
  }
}

NamedTensors read_tensors(const std::filesystem::path& path,
                          const std::vector<std::string>& needed) {
  expect_tensor_archive(path);
  if (extension_of(path) != ".npz") return read_safetensors(path).tensors;
  return read_whole(index_npz(ByteSource::open(path), path.string(), needed));
}

void write_tensors(const std::filesystem::path& path, const NamedTensors& tensors) {
  expect_tensor_archive(path);
  if (extension_of(path) == ".npz") {
    write_npz(path, tensors);
  } else {
    write_safetensors(path, {as_lazy(tensors)});
  }
}

std::string unnamed_array(size_t position) { return fmt::format("arr_{}", position); }

}  // namespace netlap
