#pragma once

#include <dlfcn.h>

#include "runtime/base/text.h"

namespace netlap {

/// A function of a decoding or resampling library. The library is loaded on first use, so that the
/// program starts on machines that lack it. `package` is Debian's, for the message.
template <class Function>
Function* find_in_audio_library(const char* file, const char* package, const char* name) {
  void* const handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  void* const symbol = handle != nullptr ? dlsym(handle, name) : nullptr;
  if (symbol == nullptr) {
    fail("audio files need {}, which is not installed (on Debian: {})", file, package);
  }
  return reinterpret_cast<Function*>(symbol);
}

}  // namespace netlap
