#include <algorithm>

#include "ops/cuda/codegen/own_kernel.h"
#include "ops/primitives/ctc.h"
#include "runtime/base/text.h"

namespace netlap::cuda {

void offer_ctc(const Call& call, const Target& /*target*/, std::vector<OwnKernel>& kernels) {
  const auto* op = call.op.as<CtcLoss>();
  if (op == nullptr) return;
  const Shape& shape = call.inputs[0].shape;
  const int64_t labels = call.inputs[1].shape[1];
  const int64_t states = 2 * labels + 1;
  const auto threads = static_cast<int>(std::clamp<int64_t>(round_up(states, 32), 128, 512));
  const Stage stage{
      .name = "ctc_loss",
      .body = fmt::format("netlap::ctc::align<netlap::ctc::Sizes{{{}, {}, {}, {}, {}}}>("
                          "in0, in1, in2, in3, out0, out1, (double*)workspace, fault);\n",
                          shape[1], shape[2], labels, op->blank, threads),
      .blocks = shape[0],
      .threads = threads,
      .includes = {"ctc.cuh"}};
  const TensorType tables{DType::F64, {shape[0], 2, shape[1] + 1, states}};
  kernels.push_back(
      {.name = "plain", .stages = {stage}, .workspace_bytes = tables.bytes(), .plain = true});
}

}  // namespace netlap::cuda
