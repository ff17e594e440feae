#include "ops/cuda/driver/library.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>
#include <span>
#include <sstream>
#include <vector>

#include "runtime/base/text.h"

namespace netlap::cuda {
namespace {

std::vector<std::string> folders_in(const char* list) {
  std::vector<std::string> folders;
  std::istringstream stream(list != nullptr ? list : "");
  for (std::string folder; std::getline(stream, folder, ':');) {
    if (!folder.empty()) folders.push_back(folder);
  }
  return folders;
}

void append_matches(const std::string& pattern, std::vector<std::string>& paths) {
  glob_t found{};
  if (glob(pattern.c_str(), GLOB_BRACE, nullptr, &found) == 0) {
    for (const char* path : std::span(found.gl_pathv, found.gl_pathc)) paths.emplace_back(path);
  }
  globfree(&found);
}

/// `refusal` gets the loader's reason for the first file that is there but does not open.
void* open_first(const std::vector<std::string>& paths, std::string& refusal) {
  for (const std::string& path : paths) {
    if (void* handle = dlopen(path.c_str(), RTLD_LAZY)) return handle;
    const std::string reason = dlerror();
    if (refusal.empty() && !reason.starts_with(path + ": cannot open shared")) refusal = reason;
  }
  return nullptr;
}

void* open_anywhere(const std::string& file, std::string& refusal) {
  // One that the process has already, such as PyTorch's, must not get a second version beside it.
  if (void* loaded = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD)) return loaded;
  std::vector<std::string> paths;
  for (const std::string& folder : folders_in(std::getenv("NETLAP_LIBRARY_PATH"))) {
    paths.push_back(folder + "/" + file);
  }
  paths.push_back(file);
  if (void* handle = open_first(paths, refusal)) return handle;
  paths.clear();
  for (const std::string& prefix : folders_in(NETLAP_CUDA_PREFIXES)) {
    append_matches(prefix + "/{lib64,lib}/" + file, paths);
  }
  for (const std::string& folder : folders_in(std::getenv("PATH"))) {
    append_matches(folder + "/../lib/python3*/*-packages/nvidia/*/lib/" + file, paths);
  }
  return open_first(paths, refusal);
}

}  // namespace

Library::Library(const std::string& file, const std::string& what) {
  std::string refusal;
  handle_ = open_anywhere(file, refusal);
  if (handle_ != nullptr) return;
  if (refusal.empty()) fail_device("{} was not found ({})", what, file);
  fail_device("{} cannot be loaded: {}", what, refusal);
}

void* Library::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail_device("{} is too old: it has no {}", path(), name);
  return address;
}

std::string Library::path() const {
  link_map* map = nullptr;
  if (dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) return "";
  return std::filesystem::path(map->l_name).lexically_normal();
}

const Library& Library::driver() {
  static const Library library("libcuda.so.1", "an NVIDIA driver");
  return library;
}

const Library& Library::nvrtc() {
  static const Library library = [] {
    const Library compiler("libnvrtc.so.13", "NVRTC 13");
    // NVRTC asks for this one by name alone, which fails unless it is on the search path or loaded.
    std::vector<std::string> builtins;
    append_matches(
        std::filesystem::path(compiler.path()).parent_path() / "libnvrtc-builtins.so.13.*",
        builtins);
    std::string ignored;
    open_first(builtins, ignored);
    return compiler;
  }();
  return library;
}

const Library& Library::cublas_lt() {
  static const Library library("libcublasLt.so.13", "cuBLAS 13");
  return library;
}

const Library& Library::cudnn() {
  static const Library library = [] {
    nvrtc();  // cuDNN opens these two by name alone
    cublas_lt();
    return Library("libcudnn.so.9", "cuDNN 9");
  }();
  return library;
}

const Library& Library::cupti() {
  static const Library library("libcupti.so.13", "CUPTI 13");
  return library;
}

const Library& Library::nvjpeg() {
  static const Library library("libnvjpeg.so.13", "nvJPEG 13");
  return library;
}

const Library& Library::nvml() {
  static const Library library("libnvidia-ml.so.1", "NVML");
  return library;
}

}  // namespace netlap::cuda
