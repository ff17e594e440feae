#include "ops/cuda/cuda_side_queue.h"

#include <array>

#include "ops/cuda/codegen/own_kernel.h"
#include "ops/cuda/driver/nvrtc.h"
#include "ops/cuda/driver/side_stream.h"
#include "ops/cuda/libraries/nvjpeg_decoder.h"
#include "ops/launch/side_queue.h"
#include "runtime/base/text.h"

namespace netlap::cuda {
namespace {

class CudaSideQueue final : public SideQueue {
 public:
  explicit CudaSideQueue(const Context& context) : target_(context.target()), stream_(context) {}

  Memory allocate(int64_t bytes) override {
    const SideStream::Use use(stream_.context());
    CUdeviceptr address = 0;
    check(NETLAP_IMPORT(driver, cuMemAlloc)(&address, std::max<int64_t>(bytes, 1)),
          "allocating " + format_bytes(bytes));
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers
    return {reinterpret_cast<std::byte*>(address), [context = stream_.context()](std::byte* block) {
              const SideStream::Use again(context);
              NETLAP_IMPORT(driver, cuMemFree)(device_pointer(block));
            }};
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    const SideStream::Use use(stream_.context());
    NETLAP_CU(cuMemcpyAsync, device_pointer(to), device_pointer(from), bytes, stream_.get());
  }

  void resample(const ResampleImages& op, std::span<const ImageCut> cuts) override {
    constexpr size_t kMostCuts = 1024;
    const SideStream::Use use(stream_.context());
    if (!cuts_) cuts_ = allocate(kMostCuts * sizeof(ImageCut));
    for (size_t first = 0; first < cuts.size(); first += kMostCuts) {
      const auto part = cuts.subspan(first, std::min(cuts.size() - first, kMostCuts));
      const Call call = resampling_call(op, std::ssize(part));
      const Stage stage = own_kernels(call, target_).at(0).stages.at(0);
      if (to_string(call.op) != loaded_op_) load(stage, call);
      copy(cuts_.get(), part.data(), static_cast<int64_t>(part.size_bytes()));
      std::array<void*, 3> addresses = {cuts_.get()};  // and no workspace or fault
      void* parameter = static_cast<void*>(addresses.data());
      NETLAP_CU(cuLaunchKernel, function_, stage.blocks, 1, 1, stage.threads, 1, 1, 0,
                stream_.get(), &parameter, nullptr);
    }
  }

  void synchronize() override { stream_.synchronize(); }

  std::unique_ptr<DeviceJpegDecoder> open_jpeg_decoder(JpegHardware hardware) override {
    return open_nvjpeg(stream_, hardware);
  }

 private:
  void load(const Stage& stage, const Call& call) {
    const std::string cubin = compile_to_cubin(source_of(stage, call), target_);
    synchronize();  // The former kernel may still run.
    CUmodule module = nullptr;
    NETLAP_CU(cuModuleLoadData, &module, cubin.data());
    module_ = {module, [context = stream_.context()](CUmodule loaded) {
                 const SideStream::Use again(context);
                 NETLAP_IMPORT(driver, cuModuleUnload)(loaded);
               }};
    NETLAP_CU(cuModuleGetFunction, &function_, module, stage.name.c_str());
    loaded_op_ = to_string(call.op);
  }

  Target target_;
  Memory cuts_;
  std::string loaded_op_;
  Owned<CUmodule> module_;
  CUfunction function_ = nullptr;
  SideStream stream_;  ///< last, so that its work ends before the rest goes
};

}  // namespace

std::shared_ptr<SideQueue> make_side_queue(const Context& context) {
  return std::make_shared<CudaSideQueue>(context);
}

}  // namespace netlap::cuda
