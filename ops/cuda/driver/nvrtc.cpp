#include "ops/cuda/driver/nvrtc.h"

#include <nvrtc.h>

#include <array>
#include <memory>
#include <span>

#include "ops/cuda/driver/library.h"
#include "runtime/base/disk_cache.h"
#include "runtime/base/text.h"

namespace netlap::cuda {
namespace {

#define NETLAP_NVRTC(function, ...) check(NETLAP_IMPORT(nvrtc, function)(__VA_ARGS__), #function)

void check(nvrtcResult result, std::string_view what) {
  if (result == NVRTC_SUCCESS) return;
  fail_device("{}: {}", what, NETLAP_IMPORT(nvrtc, nvrtcGetErrorString)(result));
}

std::string compile(const std::string& source, std::span<const char* const> options) {
  nvrtcProgram program = nullptr;
  NETLAP_NVRTC(nvrtcCreateProgram, &program, source.c_str(), "netlap.cu", 0, nullptr, nullptr);
  const std::shared_ptr<nvrtcProgram> owner(&program, NETLAP_IMPORT(nvrtc, nvrtcDestroyProgram));
  const nvrtcResult result = NETLAP_IMPORT(nvrtc, nvrtcCompileProgram)(
      program, static_cast<int>(options.size()), options.data());
  size_t size = 0;
  if (result != NVRTC_SUCCESS) {
    NETLAP_NVRTC(nvrtcGetProgramLogSize, program, &size);
    std::string log(size, '\0');
    NETLAP_NVRTC(nvrtcGetProgramLog, program, log.data());
    fail_device("NVRTC could not compile a kernel: {:.2000}", log.c_str());
  }
  NETLAP_NVRTC(nvrtcGetCUBINSize, program, &size);
  std::string cubin(size, '\0');
  NETLAP_NVRTC(nvrtcGetCUBIN, program, cubin.data());
  return cubin;
}

}  // namespace

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  NETLAP_NVRTC(nvrtcVersion, &major, &minor);
  return fmt::format("{}.{}", major, minor);
}

std::string compile_to_cubin(const std::string& source, const Target& target) {
  // The suffix admits wgmma, which only this one architecture has.
  const std::string architecture =
      fmt::format("-arch=sm_{}{}", target.compute_capability, target.features.wgmma ? "a" : "");
  const std::array options = {architecture.c_str(), "-std=c++20", "-default-device", "-minimal",
                              "-w"};
  const std::string key = fmt::format("{} {}\n{}", nvrtc_version(), join(options, " "), source);
  const DiskCache cache("kernels");
  if (std::optional<std::string> cubin = cache.load(key)) return std::move(*cubin);
  std::string cubin = compile(source, options);
  cache.store(key, cubin);
  return cubin;
}

}  // namespace netlap::cuda
