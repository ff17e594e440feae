#include <gmock/gmock.h>

#include "graph/ir/builder.h"
#include "graph/lower/lower.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/cuda/driver/nvrtc.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/reduce.h"
#include "tests/support/emulated_gpu.h"

namespace netlap::cuda {
namespace {

TEST(Nvrtc, CompilesTheIndexingKernels) {
  Builder b;
  const Value x = b.input("x", {DType::F16, {300, 8}});
  const Value flags = b.input("flags", {DType::Bool, {300, 8}});
  const Value order = b.emit(ArgSort{0, true}, {x});
  b.output("rows", b.take(x, b.input("picks", {DType::I64, {5}}), 0));
  b.output("sums", b.emit(Scatter{0, Fn::Add}, {x, order, x}));
  b.output("flags", b.emit(Scatter{0}, {flags, order, flags}));
  b.output("totals", b.emit(Scan{Fn::Add, 0}, {x}));
  for (const Call& call : lower(std::move(b).finish(), {}).calls) {
    const std::vector<OwnKernel> kernels = own_kernels(call, test::h100());
    ASSERT_FALSE(kernels.empty()) << to_string(call);
    for (const Stage& stage : kernels[0].stages) {
      EXPECT_THAT(compile_to_cubin(source_of(stage, call), test::h100()),
                  testing::StartsWith("\177ELF"));
    }
  }
}

}  // namespace
}  // namespace netlap::cuda
