// The persistent recurrence cannot be emulated, so without a GPU it can only be compiled.
#include <gmock/gmock.h>

#include "ops/cuda/codegen/own_kernel.h"
#include "ops/cuda/driver/nvrtc.h"
#include "ops/primitives/recurrent.h"
#include "tests/support/described_gpus.h"

namespace netlap::cuda {
namespace {

void expect_persistent(const Op& op, const std::vector<TensorType>& inputs) {
  Call call{op};
  for (const TensorType& type : inputs) call.inputs.push_back(View::row_major(type));
  for (const TensorType& type : op.infer(inputs)) call.outputs.push_back(View::row_major(type));
  const std::vector<OwnKernel> kernels = own_kernels(call, test::h100());
  ASSERT_EQ(kernels.at(0).name, "persistent");
  for (const OwnKernel& kernel : kernels) {
    EXPECT_THAT(compile_to_cubin(source_of(kernel.stages.back(), call), test::h100()),
                testing::StartsWith("\177ELF"));
  }
  EXPECT_EQ(own_kernels(call, Target::of(test::described_gpu(80))).at(0).name, "plain");
}

TEST(Nvrtc, CompilesThePersistentRecurrence) {
  const Recurrent op{Recurrent::Cell::Lstm, Recurrent::Direction::Both, false, true};
  for (const auto& [dtype, hidden] : {std::pair{DType::F16, 400}, {DType::BF16, 512}}) {
    const TensorType r{dtype, {2, 4 * hidden, hidden}};
    const TensorType state{dtype, {2, 8, hidden}};
    const std::vector<TensorType> inputs = {{dtype, {256, 8, 2, 4 * hidden}}, r, state, state};
    const std::vector<TensorType> outputs = op.infer(inputs);
    expect_persistent(op, inputs);
    expect_persistent(RecurrentGrad{op}, {outputs[3], r, outputs[0], state, state});
  }
}

}  // namespace
}  // namespace netlap::cuda
