#include "graph/lower/pack_signs.h"

#include <algorithm>
#include <map>

#include "ops/launch/loop_nest.h"

namespace netlap {
namespace {

/// A smaller tensor costs less than a launch to read.
constexpr int64_t kLeastBytes = 1 << 20;

/// The step `0 < input`, if nothing else in the kernel reads that input.
std::optional<int> sole_sign_test(const Fused& fused, int input) {
  const auto load =
      static_cast<int>(std::ranges::find(fused.steps, input, &Step::operand) - fused.steps.begin());
  const auto reads = [&](const Step& step) { return std::ranges::count(step.args, load) > 0; };
  if (!fused.paddings[input].empty() || std::ranges::count_if(fused.steps, reads) != 1 ||
      std::ranges::count(fused.steps, input, &Step::operand) != 1 ||
      std::ranges::count(fused.results, load) > 0) {
    return std::nullopt;
  }
  const auto test = std::ranges::find_if(fused.steps, reads);
  if (test->fn != Fn::Less) return std::nullopt;
  const Step& bound = fused.steps[test->args[0]];
  if (bound.kind != Step::Kind::Literal || bound.bits != 0) return std::nullopt;
  return static_cast<int>(test - fused.steps.begin());
}

/// The bytes for a dense view's elements, eight adjacent ones each, and the axis they lie along.
std::pair<View, int64_t> packed_view(const View& view) {
  const int64_t axis = std::ranges::find(view.strides, 1) - view.strides.begin();
  TensorType type{DType::U8, view.shape};
  type.shape[axis] /= 8;
  return {View::dense(type, view.order()), axis};
}

/// Whether a thread of the kernel will hold eight adjacent elements of the packed operands.
bool holds_whole_bytes(const Call& call) {
  const Loop inner = loop_nest(call).back();
  const Fused& fused = *call.op.as<Fused>();
  return !inner.reduced && fused.shape[fused.packed_axis] % 8 == 0 &&
         std::ranges::all_of(fused.packed, [&](size_t i) { return inner.strides[i] == 1; });
}

std::optional<Call> also_storing_signs(Call call, size_t output) {
  Fused fused = *call.op.as<Fused>();
  if (call.outputs[output].shape != fused.shape || !fused.packed.empty()) return std::nullopt;
  const auto add = [&](const Step& step) {
    fused.steps.push_back(step);
    return static_cast<int>(fused.steps.size()) - 1;
  };
  const DType dtype = call.outputs[output].dtype;
  const int rounded = add({Step::Kind::Apply, dtype, Fn::Cast, {fused.results[output], -1, -1}});
  const int zero = add({Step::Kind::Literal, dtype});
  fused.results.push_back(add({Step::Kind::Apply, DType::Bool, Fn::Less, {zero, rounded, -1}}));
  fused.packed.push_back(call.inputs.size() + call.outputs.size());
  View bytes;
  std::tie(bytes, fused.packed_axis) = packed_view(call.outputs[output]);
  call.outputs.push_back(bytes);
  call.op = fused;
  return holds_whole_bytes(call) ? std::optional(call) : std::nullopt;
}

std::optional<Call> reading_signs(Call call, int input) {
  Fused fused = *call.op.as<Fused>();
  const std::optional<int> test = sole_sign_test(fused, input);
  if (!test || !fused.packed.empty()) return std::nullopt;
  const int load = fused.steps[*test].args[1];
  fused.steps[load].dtype = DType::Bool;
  fused.steps[*test] = {Step::Kind::Apply, DType::Bool, Fn::Cast, {load, -1, -1}};
  fused.packed.push_back(input);
  std::tie(call.inputs[input], fused.packed_axis) = packed_view(call.inputs[input]);
  call.op = fused;
  return holds_whole_bytes(call) ? std::optional(call) : std::nullopt;
}

bool is_worth_packing(const Operand& operand, const Buffer& buffer) {
  return fills(operand, buffer) && is_float(operand.view.dtype) && buffer.bytes >= kLeastBytes;
}

}  // namespace

void pack_signs(Plan& plan) {
  std::vector<Buffer>& buffers = plan.program.buffers;
  std::vector<Launch>& launches = plan.program.launches;
  std::map<int, std::pair<size_t, size_t>> writers;  // of a buffer: the launch and its output
  for (size_t i = 0; i < launches.size(); ++i) {
    const bool is_fused = plan.calls[i].op.as<Fused>() != nullptr;
    for (int k = 0; is_fused && k < std::ssize(launches[i].inputs); ++k) {
      Operand& input = launches[i].inputs[k];
      if (!writers.contains(input.buffer) || !is_worth_packing(input, buffers[input.buffer]))
        continue;
      const auto [writer, output] = writers[input.buffer];
      const std::optional<Call> reading = reading_signs(plan.calls[i], k);
      const std::optional<Call> storing =
          reading ? also_storing_signs(plan.calls[writer], output) : std::nullopt;
      if (!storing) continue;
      input = {static_cast<int>(buffers.size()), reading->inputs[k]};
      buffers.push_back({.bytes = input.view.count()});
      launches[writer].outputs.push_back({input.buffer, storing->outputs.back()});
      for (const auto& [number, call] : {std::pair(writer, *storing), std::pair(i, *reading)}) {
        plan.calls[number] = call;
        launches[number].info.bytes = call.bytes();
      }
    }
    for (size_t k = 0; k < launches[i].outputs.size(); ++k) {
      const Operand& output = launches[i].outputs[k];
      writers.erase(output.buffer);
      if (is_fused && is_worth_packing(output, buffers[output.buffer]))
        writers[output.buffer] = {i, k};
    }
  }
}

}  // namespace netlap
