#include "ops/primitives/trial_inputs.h"

#include <cmath>

#include "ops/primitives/attention.h"
#include "ops/primitives/chained.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/recurrent.h"

namespace netlap {
namespace {

/// The operands of an 8-bit product use their whole range, and its scale brings the sums into that
/// of an 8-bit result.
TrialInputs of_product(const Call& call, const Epilogue& epilogue) {
  TrialInputs trial;
  if (!Product::of(call, epilogue).is_quantized()) return trial;
  for (const size_t i : {0, 1}) {
    trial.ranges[i] = call.inputs[i].dtype == DType::U8 ? Interval{0, 256} : Interval{-128, 128};
  }
  const double terms = call.flops() / 2 / static_cast<double>(call.outputs[0].count());
  if (epilogue.scaled_to) trial.ranges[epilogue.scale_input()] = {0, 0.005 / std::sqrt(terms)};
  return trial;
}

}  // namespace

TrialInputs TrialInputs::of(const Call& call) {
  std::vector<TensorType> types;
  for (const View& view : call.inputs) types.push_back(view.type());
  if (const auto* op = call.op.as<Attention>()) return op->trial_inputs(types);
  if (const auto* op = call.op.as<AttentionGrad>()) return op->trial_inputs(types);
  if (const auto* op = call.op.as<Recurrent>()) return op->trial_inputs(types);
  if (const auto* op = call.op.as<RecurrentGrad>()) return op->trial_inputs(types);
  if (const auto* op = call.op.as<Conv>()) return of_product(call, op->epilogue);
  if (const auto* op = call.op.as<MatMul>()) return of_product(call, op->epilogue);
  if (const auto* op = call.op.as<Chained>()) return of(op->product);
  return {};
}

}  // namespace netlap
