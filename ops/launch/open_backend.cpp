#include "ops/launch/open_backend.h"

#include <charconv>

#include "ops/cpu/cpu_backend.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"

#ifdef NETLAP_WITH_CUDA
#include "ops/cuda/cuda_backend.h"
#endif

namespace netlap {
namespace {

std::shared_ptr<Backend> open_gpu([[maybe_unused]] int ordinal) {
#ifdef NETLAP_WITH_CUDA
  return cuda::open_backend(ordinal);
#else
  fail_device("this build of netlap has no CUDA support");
#endif
}

std::optional<int> gpu_ordinal(std::string_view device) {
  if (device == "cuda") return 0;
  if (!device.starts_with("cuda:")) return std::nullopt;
  int ordinal = -1;
  const char* end = device.data() + device.size();
  if (std::from_chars(device.data() + 5, end, ordinal).ptr != end || ordinal < 0) return {};
  return ordinal;
}

}  // namespace

std::shared_ptr<Backend> open_backend(std::string_view device) {
  if (const auto ordinal = gpu_ordinal(device)) return open_gpu(*ordinal);
  if (device == "auto") {
    try {
      return open_gpu(0);
    } catch (const DeviceError& error) {
      notice(fmt::format("running on the CPU: {}", error.what()));
    }
  } else if (device != "cpu") {
    fail("unknown device \"{}\"; expected auto, cpu, cuda or cuda:N", device);
  }
  return std::make_shared<cpu::CpuBackend>();
}

}  // namespace netlap
