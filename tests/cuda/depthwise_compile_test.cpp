// NVIDIA's compiler on the depthwise kernels, without a GPU.
#include <gmock/gmock.h>

#include "graph/lower/lower.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/cuda/driver/nvrtc.h"
#include "tests/support/depthwise_cases.h"
#include "tests/support/described_gpus.h"

namespace netlap::cuda {
namespace {

// The cases take turns with the cards, of which the oldest has no asynchronous copy.
TEST(Nvrtc, CompilesDepthwiseKernels) {
  const std::vector<DeviceInfo> cards = test::described_gpus();
  size_t turn = 0;
  for (const test::Case& one : test::depthwise_cases()) {
    const Target target = Target::of(cards[turn++ % cards.size()]);
    SCOPED_TRACE(one.name + " for sm_" + std::to_string(target.compute_capability));
    for (const Call& call : lower(one.graph, {}).calls) {
      if (!ConvProblem::of(call)) continue;
      const OwnKernel kernel = own_kernels(call, target).front();
      EXPECT_THAT(kernel.name, testing::StartsWith("depthwise"));
      EXPECT_THAT(compile_to_cubin(source_of(kernel.stages[0], call), target),
                  testing::StartsWith("\177ELF"));
    }
  }
}

}  // namespace
}  // namespace netlap::cuda
