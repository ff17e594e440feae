// The emulated GPU checks the numbers of this kernel. Here NVIDIA's compiler checks its text.
#include <gmock/gmock.h>

#include "ops/cuda/codegen/own_kernel.h"
#include "ops/cuda/driver/nvrtc.h"
#include "ops/launch/side_queue.h"
#include "tests/support/described_gpus.h"

namespace netlap::cuda {
namespace {

TEST(Nvrtc, CompilesImageResampling) {
  const Target target = Target::of(test::described_gpu(75));
  for (const DType dtype : {DType::F32, DType::F16, DType::BF16, DType::F64, DType::U8}) {
    const Call call = resampling_call({dtype, 3, 224, 224, false, {}, {1, 1, 1}}, 8);
    EXPECT_THAT(
        compile_to_cubin(source_of(own_kernels(call, target).at(0).stages[0], call), target),
        testing::StartsWith("\177ELF"));
  }
}

}  // namespace
}  // namespace netlap::cuda
