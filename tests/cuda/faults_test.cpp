// A GPU that runs out of memory or fails. tests/python/test_faults.py has the library mismatches.
#include <gmock/gmock.h>

#include <cstdlib>
#include <thread>

#include "models/builtin/open_network.h"
#include "models/model.h"
#include "ops/cuda/driver/context.h"
#include "ops/cuda/driver/nvrtc.h"
#include "ops/launch/open_backend.h"
#include "runtime/base/error.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"
#include "tools/cli/command.h"

namespace netlap::cuda {
namespace {

using testing::ExitedWithCode;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

/// A kernel that aborts, which costs the process its CUDA context.
class Trap final : public Kernel {
 public:
  explicit Trap(unsigned threads) : threads_(threads) {
    const std::string cubin =
        compile_to_cubin(R"(extern "C" __global__ void stop() { __trap(); })", context_.target());
    const Context::Use use(context_);
    CUmodule module = nullptr;
    NETLAP_CU(cuModuleLoadData, &module, cubin.data());
    module_ = {module, NETLAP_IMPORT(driver, cuModuleUnload)};
    NETLAP_CU(cuModuleGetFunction, &function_, module, "stop");
  }

  void launch(const KernelArgs& /*args*/) override {
    NETLAP_CU(cuLaunchKernel, function_, 1, 1, 1, threads_, 1, 1, 0, context_.stream(), nullptr,
              nullptr);
  }

 private:
  Context& context_ = Context::of(0);
  unsigned threads_;
  Owned<CUmodule> module_;
  CUfunction function_ = nullptr;
};

class GpuFaults : public testing::Test {
 protected:
  void SetUp() override {
    if (!test::gpu()) GTEST_SKIP() << test::why_no_gpu();
    GTEST_FLAG_SET(death_test_style, "threadsafe");  // CUDA does not outlast a fork
  }

  [[noreturn]] static void exit_after_running(const std::string& layer, const std::string& tune) {
    setenv("NETLAP_CACHE_DIR", "", 1);
    std::_Exit(run_program({"run", layer, "--device", "cuda", "--tune", tune}));
  }

  [[noreturn]] static void exit_after_a_trap() {
    setenv("NETLAP_CACHE_DIR", "", 1);
    Trap(1).launch({});
    exit_after_running("gemm:m=8,n=8,k=8", "off");
  }

  static void expect_still_works() {
    Model model(open_network("gemm:m=1,n=8,k=8"), test::gpu(), {.tune = false});
    const Tensor zeros = Tensor::full({DType::F32, {1, 8}}, 0);
    EXPECT_THAT(model.run({{model.network().inputs()[0].name, zeros}})[0].to_vector<float>(),
                testing::Each(0));
  }
};

TEST_F(GpuFaults, AStepThatDoesNotFitExitsWith3AndNamesTheOp) {
  for (const char* tune : {"off", "on"}) {
    EXPECT_EXIT(exit_after_running("gemm:m=400000,n=400000,k=8", tune), ExitedWithCode(3),
                "(/gemm/Gemm|MatMul gemm).*GiB");
  }
}

TEST_F(GpuFaults, AnAllocationThatFailsNamesCudaAndDoesNoHarm) {
  Device& device = test::gpu()->device();
  EXPECT_THAT([&] { device.allocate(2 * device.info().memory_bytes); },
              ThrowsMessage<DeviceError>(
                  testing::AllOf(StartsWith("CUDA: allocating"), HasSubstr("out of memory"))));
  expect_still_works();
}

TEST_F(GpuFaults, ALaunchThatIsRefusedNamesTheOpAndDoesNoHarm) {
  Trap too_wide(4096);
  const std::vector<BoundLaunch> launches = {{.kernel = &too_wide, .label = "Relu \"wide\""}};
  EXPECT_THAT([&] { test::gpu()->device().record(launches)->time(1); },
              ThrowsMessage<DeviceError>(StartsWith("Relu \"wide\": CUDA: cuLaunchKernel")));
  expect_still_works();
}

TEST_F(GpuFaults, ModelsInThreadsOfTheirOwnDoNotDisturbEachOther) {
  const auto plan_and_run = [](int64_t first_seed) {
    const Network network = open_network("gemm:m=1,n=8,k=8");
    const std::string name = network.inputs()[0].name;
    Model on_cpu(network, open_backend("cpu"), {.tune = false});
    for (int64_t round = first_seed; round < first_seed + 20; ++round) {
      Model on_gpu(network, open_backend("cuda"), {.tune = false});
      const NamedTensors inputs = {{name, random_uniform({DType::F32, {1, 8}}, round)}};
      for (int step = 0; step < 20; ++step) {
        EXPECT_LT(relative_error(on_gpu.run(inputs)[0], on_cpu.run(inputs)[0]), 1e-4);
      }
    }
  };
  const std::jthread other(plan_and_run, 100);
  plan_and_run(0);
}

CUcontext current_context() {
  CUcontext context = nullptr;
  NETLAP_CU(cuCtxGetCurrent, &context);
  return context;
}

TEST_F(GpuFaults, TheCallersContextStaysCurrent) {
  const auto use_netlap = [] {
    CUcontext before = current_context();
    {
      Model model(open_network("conv:c=16,k=16,h=8,w=8,kernel=3"), open_backend("cuda"),
                  {.precision = Precision::Fp16});
      EXPECT_EQ(current_context(), before);
      const Tensor x = random_uniform({DType::F32, {1, 8, 8, 16}}, 1);
      model.run({{model.network().inputs()[0].name, x}});
      EXPECT_EQ(current_context(), before);
      EXPECT_THROW(test::gpu()->device().allocate(int64_t{1} << 50), DeviceError);
      test::gpu()->diagnose();
      EXPECT_EQ(current_context(), before);
    }
    EXPECT_EQ(current_context(), before);
  };
  std::jthread([&] {
    ASSERT_EQ(current_context(), nullptr);
    use_netlap();
    CUcontext other = nullptr;
    NETLAP_CU(cuCtxCreate, &other, nullptr, 0, Context::of(0).device());
    ASSERT_EQ(current_context(), other);
    use_netlap();
    NETLAP_CU(cuCtxDestroy, other);
  }).join();
}

/// Clears a byte. The first few times, another thread synchronizes the device just before.
struct Interrupted final : Kernel {
  void launch(const KernelArgs& args) override {
    if (interruptions-- > 0) {
      std::jthread([context = current_context()] {
        NETLAP_CU(cuCtxSetCurrent, context);
        NETLAP_IMPORT(driver, cuCtxSynchronize)();
      }).join();
    }
    NETLAP_CU(cuMemsetD8Async, device_pointer(args.outputs[0]), 0, 1, Context::of(0).stream());
  }

  int interruptions = 0;
};

TEST_F(GpuFaults, ACaptureOutlastsSynchronizationByAnotherThread) {
  Device& device = test::gpu()->device();
  const Memory memory = device.allocate(1);
  device.fill(memory.get(), 7, 1);
  Interrupted kernel;
  const std::vector<BoundLaunch> launches = {
      {.kernel = &kernel, .args = {.outputs = {memory.get()}}}};
  kernel.interruptions = 3;
  device.record(launches)->run();
  EXPECT_EQ(kernel.interruptions, -1);
  uint8_t byte = 7;
  device.copy(&byte, memory.get(), 1);
  device.synchronize();
  EXPECT_EQ(byte, 0);
  kernel.interruptions = 1000;
  EXPECT_THROW(device.record(launches), TransientError);
  expect_still_works();
}

TEST_F(GpuFaults, AKernelThatAbortsExitsWith3AndNamesTheLibrary) {
  EXPECT_EXIT(exit_after_a_trap(), ExitedWithCode(3), "CUDA|cuBLAS");
}

}  // namespace
}  // namespace netlap::cuda
