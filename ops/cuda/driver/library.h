#pragma once

#include <string>

namespace netlap::cuda {

/// One of NVIDIA's shared libraries, opened on first use and kept for good. None is linked, so the
/// program starts on a machine that has none. The search goes through $NETLAP_LIBRARY_PATH, the
/// system's usual places, where the build found CUDA, and NVIDIA's wheels for each Python on $PATH.
class Library {
 public:
  /// Each throws a DeviceError that says what is missing.
  static const Library& driver();
  static const Library& nvrtc();
  static const Library& cublas_lt();
  static const Library& cudnn();
  static const Library& cupti();
  static const Library& nvml();
  static const Library& nvjpeg();

  Library(const std::string& file, const std::string& what);

  /// Throws a DeviceError if this version of the library lacks it.
  void* symbol(const char* name) const;
  void* handle() const { return handle_; }
  /// The file that was loaded.
  std::string path() const;

 private:
  void* handle_ = nullptr;
};

}  // namespace netlap::cuda

#define NETLAP_QUOTED(text) #text

/// A function that NVIDIA's header declares, looked up once in `Library::library()`. The header's
/// macros get to pick the versioned name first.
#define NETLAP_IMPORT(library, function)                                     \
  ([] {                                                                      \
    static const auto imported = reinterpret_cast<decltype(&function)>(      \
        ::netlap::cuda::Library::library().symbol(NETLAP_QUOTED(function))); \
    return imported;                                                         \
  }())
