// The emulated GPU checks the numbers of these kernels. Here NVIDIA's compiler checks their text.
#include <gmock/gmock.h>

#include "ops/cuda/codegen/own_kernel.h"
#include "ops/cuda/driver/nvrtc.h"
#include "ops/primitives/attention.h"
#include "tests/support/described_gpus.h"

namespace netlap::cuda {
namespace {

void expect_compiles(const Op& op, const std::vector<TensorType>& inputs) {
  Call call{op};
  for (const TensorType& type : inputs) call.inputs.push_back(View::row_major(type));
  for (const TensorType& type : op.infer(inputs)) call.outputs.push_back(View::row_major(type));
  const Target target = Target::of(test::described_gpu(80));
  const OwnKernel kernel = own_kernels(call, target).at(0);
  EXPECT_THAT(
      compile_to_cubin(source_of(kernel.spot_check.value_or(kernel.stages[0]), call), target),
      testing::StartsWith("\177ELF"));
}

TEST(Nvrtc, CompilesPlainAttention) {
  const TensorType x{DType::BF16, {2, 3, 70, 40}};
  const TensorType bias{DType::BF16, {2, 1, 70, 70}};
  const TensorType statistics{DType::F32, {2, 3, 70, 1}};
  const TensorType rows{DType::Bool, {2, 1, 70, 1}};
  const Attention op{.biased = true, .with_statistics = true};
  expect_compiles(Attention{.causal = true}, {x, x, x});
  expect_compiles(op, {x, x, x, bias});
  expect_compiles(AttentionGrad{op}, {x, x, x, bias, x, statistics, x});
  expect_compiles(HiddenRowsGrad{op}, {x, x, x, bias, x, statistics, x, rows, x});
  expect_compiles(HiddenRowsGrad{.attention = op, .of_keys = false, .masked = true},
                  {x, x, x, bias, x, statistics, x, rows, x, {DType::Bool, bias.shape}});
}

}  // namespace
}  // namespace netlap::cuda
