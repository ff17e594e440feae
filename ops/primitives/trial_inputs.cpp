#include "ops/primitives/trial_inputs.h"

#include "ops/launch/call.h"
#include "ops/primitives/attention.h"
#include "ops/primitives/recurrent.h"

namespace netlap {

TrialInputs TrialInputs::of(const Call& call) {
  std::vector<TensorType> types;
  for (const View& view : call.inputs) types.push_back(view.type());
  if (const auto* op = call.op.as<Attention>()) return op->trial_inputs(types);
  if (const auto* op = call.op.as<AttentionGrad>()) return op->trial_inputs(types);
  if (const auto* op = call.op.as<Recurrent>()) return op->trial_inputs(types);
  if (const auto* op = call.op.as<RecurrentGrad>()) return op->trial_inputs(types);
  return {};
}

}  // namespace netlap
