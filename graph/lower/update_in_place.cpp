#include "graph/lower/update_in_place.h"

#include <algorithm>
#include <numeric>

#include "ops/primitives/fused.h"
#include "ops/primitives/movement.h"

namespace netlap {
namespace {

/// Whether each element of `variable` is read only by the thread that then writes it as `value`.
bool overwrites_safely(const Launch& launch, const Call& call, int variable, int value) {
  const auto* fused = call.op.as<Fused>();
  if (!fused || std::ranges::count(launch.outputs, value, &Operand::buffer) != 1) return false;
  const View& written = std::ranges::find(launch.outputs, value, &Operand::buffer)->view;
  // What runs over the whole domain is spread over many threads for each reduced result.
  std::vector<int> spread;
  for (const Step& step : fused->steps) {
    if (step.kind == Step::Kind::Reduce) spread.push_back(step.args[0]);
  }
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    if (call.outputs[i].shape == fused->shape) spread.push_back(fused->results[i]);
  }
  const std::vector<bool> is_spread = fused->needed_for(spread);
  for (size_t i = 0; i < fused->steps.size(); ++i) {
    const int input = fused->steps[i].operand;
    if (input < 0 || launch.inputs[input].buffer != variable) continue;
    const View& read = launch.inputs[input].view;
    if (read.strides != written.strides || read.offset != written.offset ||
        !fused->paddings[input].empty()) {
      return false;
    }
    if (!fused->axes.empty() && (written.shape == fused->shape || is_spread[i])) return false;
  }
  return true;
}

void append_copy(Plan& plan, const Assignment& assignment) {
  const TensorType type = assignment.value.view.type();
  plan.calls.push_back(
      {Fused::of(Copy{}, {&type, 1}), {assignment.value.view}, {assignment.variable.view}});
  plan.program.launches.push_back(
      {.inputs = {assignment.value},
       .outputs = {assignment.variable},
       .info = {.op = "Copy",
                .origin = assignment.origin,
                .note = "the variable's old value is read after its new one is known",
                .bytes = plan.calls.back().bytes()}});
}

}  // namespace

void update_in_place(Plan& plan, std::span<const Assignment> assignments) {
  std::vector<Launch>& launches = plan.program.launches;
  const size_t buffers = plan.program.buffers.size();
  std::vector<int> last_reader(buffers, -1);
  std::vector<int> first_writer(buffers, -1);
  for (int i = 0; i < std::ssize(launches); ++i) {
    for (const Operand& input : launches[i].inputs) last_reader[input.buffer] = i;
    for (const Operand& output : launches[i].outputs) {
      if (first_writer[output.buffer] < 0) first_writer[output.buffer] = i;
    }
  }
  std::vector<int> moved(buffers);
  std::iota(moved.begin(), moved.end(), 0);
  for (const Assignment& assignment : assignments) {
    const int variable = assignment.variable.buffer;
    const int value = assignment.value.buffer;
    const int writer = first_writer[value];
    if (writer < 0) continue;  // it has no elements
    if (last_reader[variable] < writer ||
        (last_reader[variable] == writer &&
         overwrites_safely(launches[writer], plan.calls[writer], variable, value))) {
      moved[value] = variable;
    } else {
      append_copy(plan, assignment);
    }
  }
  for (Launch& launch : launches) {
    for (Operand& input : launch.inputs) input.buffer = moved[input.buffer];
    for (Operand& output : launch.outputs) output.buffer = moved[output.buffer];
  }
}

}  // namespace netlap
