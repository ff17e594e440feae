#include "ops/cuda/driver/context.h"

#include <cublasLt.h>

#include <array>
#include <map>
#include <mutex>

#include "ops/cuda/driver/nvrtc.h"
#include "ops/cuda/libraries/cudnn.h"
#include "runtime/base/text.h"

namespace netlap::cuda {
namespace {

int attribute(CUdevice device, CUdevice_attribute which) {
  int value = 0;
  NETLAP_CU(cuDeviceGetAttribute, &value, which, device);
  return value;
}

std::string library_versions() {
  int driver = 0;
  NETLAP_CU(cuDriverGetVersion, &driver);
  if (driver < 13000) {
    fail_device("the driver supports CUDA {}.{}, but 13 is needed", driver / 1000,
                driver % 1000 / 10);
  }
  const auto dotted = [](size_t version) {
    return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  };
  if (const size_t runtime = NETLAP_IMPORT(cudnn, cudnnGetCudartVersion)(); runtime < 13000) {
    fail_device("{} is built for CUDA {}, not 13", Library::cudnn().path(), runtime / 1000);
  }
  expect_supported_cudnn(static_cast<int>(NETLAP_IMPORT(cudnn, cudnnGetVersion)()));
  return fmt::format("cuDNN {}, cuBLASLt {}, NVRTC {}, driver API {}.{}",
                     dotted(NETLAP_IMPORT(cudnn, cudnnGetVersion)()),
                     dotted(NETLAP_IMPORT(cublas_lt, cublasLtGetVersion)()), nvrtc_version(),
                     driver / 1000, driver % 1000 / 10);
}

DeviceInfo describe(CUdevice device) {
  DeviceInfo info{.kind = DeviceKind::Cuda, .libraries = library_versions()};
  std::array<char, 256> name{};
  NETLAP_CU(cuDeviceGetName, name.data(), name.size(), device);
  info.name = name.data();
  info.compute_capability = 10 * attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                            attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  expect_supported_card(info.name, info.compute_capability);
  info.multiprocessors = attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  info.cache_bytes = attribute(device, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  size_t bytes = 0;
  NETLAP_CU(cuDeviceTotalMem, &bytes, device);
  info.memory_bytes = static_cast<int64_t>(bytes);

  info.bytes_per_second = 2e3 * attribute(device, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                          attribute(device, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  set_peak_flops(info, 1e3 * attribute(device, CU_DEVICE_ATTRIBUTE_CLOCK_RATE));
  return info;
}

}  // namespace

void check(CUresult result, std::string_view what) {
  if (result == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  NETLAP_IMPORT(driver, cuGetErrorString)(result, &reason);
  const std::string message =
      fmt::format("CUDA: {}: {}", what, reason != nullptr ? reason : "unknown error");
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY: throw OutOfMemory(message);
    // Another thread of the process synchronized the device during a capture.
    case CUDA_ERROR_STREAM_CAPTURE_INVALIDATED:
    case CUDA_ERROR_DEVICE_UNAVAILABLE: throw TransientError(message);
    default: throw DeviceError(message);
  }
}

Context& Context::of(int ordinal) {
  static std::mutex mutex;
  static auto& contexts = *new std::map<int, Context*>;
  const std::scoped_lock lock(mutex);
  Context*& context = contexts[ordinal];
  if (context == nullptr) context = new Context(ordinal);
  return *context;
}

Context::Context(int ordinal) {
  NETLAP_CU(cuInit, 0);
  int count = 0;
  NETLAP_CU(cuDeviceGetCount, &count);
  if (ordinal >= count) fail_device("there is no GPU {}: this machine has {}", ordinal, count);
  NETLAP_CU(cuDeviceGet, &device_, ordinal);
  info_ = describe(device_);
  target_ = Target::of(info_);
  installation_ = {static_cast<int>(NETLAP_IMPORT(cudnn, cudnnGetVersion)()),
                   static_cast<int>(NETLAP_IMPORT(cublas_lt, cublasLtGetVersion)()),
                   info_.compute_capability};
  NETLAP_CU(cuDevicePrimaryCtxRetain, &context_, device_);
  const Use use(*this);
  NETLAP_CU(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
}

Context::Use::Use(const Context& context) : lock_(context.mutex_) {
  // These fail only if the driver is unusable, which the next call reports.
  CUcontext current = nullptr;
  NETLAP_IMPORT(driver, cuCtxGetCurrent)(&current);
  if (current == context.context_) return;
  NETLAP_IMPORT(driver, cuCtxSetCurrent)(context.context_);
  displaced_ = current;
}

Context::Use::~Use() {
  if (displaced_) NETLAP_IMPORT(driver, cuCtxSetCurrent)(*displaced_);
}

cudnnContext* Context::cudnn() {
  const Use use(*this);
  if (cudnn_ == nullptr) {
    NETLAP_CUDNN(cudnnCreate, &cudnn_);
    NETLAP_CUDNN(cudnnSetStream, cudnn_, stream_);
  }
  return cudnn_;
}

cublasLtContext* Context::cublas_lt() {
  const Use use(*this);
  if (cublas_lt_ == nullptr && NETLAP_IMPORT(cublas_lt, cublasLtCreate)(&cublas_lt_) != 0) {
    fail_device("cuBLASLt could not start on {}", info_.name);
  }
  return cublas_lt_;
}

Memory Context::allocate(int64_t bytes) const {
  const Use use(*this);
  CUdeviceptr address = 0;
  check(NETLAP_IMPORT(driver, cuMemAlloc)(&address, std::max<int64_t>(bytes, 1)),
        "allocating " + format_bytes(bytes));
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers
  return {reinterpret_cast<std::byte*>(address), [this](std::byte* block) {
            const Use again(*this);
            NETLAP_IMPORT(driver, cuMemFree)(device_pointer(block));
          }};
}

Memory Context::allocate_pinned(int64_t bytes) const {
  const Use use(*this);
  void* address = nullptr;
  check(NETLAP_IMPORT(driver, cuMemHostAlloc)(&address, std::max<int64_t>(bytes, 1),
                                              CU_MEMHOSTALLOC_DEVICEMAP),
        "pinning " + format_bytes(bytes));
  return {static_cast<std::byte*>(address), [this](std::byte* block) {
            const Use again(*this);
            NETLAP_IMPORT(driver, cuMemFreeHost)(block);
          }};
}

}  // namespace netlap::cuda
