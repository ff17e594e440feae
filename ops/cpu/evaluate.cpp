#include "ops/cpu/evaluate.h"

#include "ops/cpu/cpu_backend.h"
#include "ops/primitives/fused.h"
#include "ops/primitives/movement.h"
#include "runtime/base/text.h"

namespace netlap::cpu {
namespace {

void* address(const Strided& operand) {
  return operand.storage.data() + operand.view.offset * size_of(operand.view.dtype);
}

/// False if there is no kernel.
bool run(const Op& op, std::span<const Strided> inputs, std::span<const Strided> outputs) {
  Fault fault = Fault::None;
  Call call{op};
  KernelArgs args{.fault = &fault};
  std::vector<TensorType> types;
  for (const Strided& input : inputs) {
    types.push_back(input.view.type());
    call.inputs.push_back(input.view);
    args.inputs.push_back(address(input));
  }
  for (const Strided& output : outputs) {
    call.outputs.push_back(output.view);
    args.outputs.push_back(address(output));
  }
  if (is_fusible(op)) call.op = Fused::of(op, types);
  const std::vector<Engine> found = engines(call);
  if (found.empty()) return false;
  const std::shared_ptr<Kernel> kernel = found.front().instantiate();
  const Memory workspace = allocate_host_memory(kernel->workspace_bytes());
  args.workspace = workspace.get();
  kernel->prepare(args);
  kernel->launch(args);
  if (fault == Fault::DivisionByZero) fail("integer division by zero");
  if (fault != Fault::None) {
    fail("an index is out of range for {} ({})", to_string(types[0]), op.attributes());
  }
  return true;
}

void copy(const Strided& from, const Strided& to) { run(Copy{}, {&from, 1}, {&to, 1}); }

Tensor concatenate(int64_t axis, std::span<const Strided> parts, const TensorType& type) {
  const Tensor result(type);
  Shape starts(type.rank());
  for (const Strided& part : parts) {
    copy(part,
         {result, View::row_major(type).sliced(starts, Shape(type.rank(), 1), part.view.shape)});
    starts[axis] += part.view.shape[axis];
  }
  return result;
}

}  // namespace

Tensor materialize(const Strided& source, const Axes& order) {
  const View view = source.view.transposed(order);
  const View dense = View::row_major(view.type());
  if (view == dense) return {view.type(), source.storage.memory()};
  const Tensor result(view.type());
  if (result.count() > 0) copy({source.storage, view}, {result, dense});
  return result;
}

Tensor materialize(const Strided& source) {
  return materialize(source, all_axes(source.view.rank()));
}

std::optional<std::vector<Tensor>> evaluate(const Op& op, std::span<const Strided> inputs) {
  std::vector<TensorType> input_types;
  std::vector<View> views;
  for (const Strided& input : inputs) {
    input_types.push_back(input.view.type());
    views.push_back(input.view);
  }
  const std::vector<TensorType> types = op.infer(input_types);
  if (const auto* concat = op.as<Concat>()) return {{concatenate(concat->axis, inputs, types[0])}};

  const Layouts layouts = op.layouts(views, types);
  std::vector<Strided> operands(inputs.begin(), inputs.end());
  for (size_t i = 0; i < operands.size(); ++i) {
    if (const std::optional<Axes>& order = layouts.copies[i]) {
      operands[i] = {materialize(inputs[i], *order), View::dense(input_types[i], *order)};
    }
  }
  std::vector<Strided> outputs;
  for (size_t i = 0; i < types.size(); ++i) {
    const Axes order = is_fusible(op) ? all_axes(types[i].rank()) : layouts.outputs[i];
    outputs.push_back({Tensor(types[i]), View::dense(types[i], order)});
  }
  if (const std::optional<size_t> aliased = op.traits().aliased_input) {
    copy(operands[*aliased], outputs[0]);
    operands[*aliased] = outputs[0];
  }
  if (!run(op, operands, outputs)) return std::nullopt;
  std::vector<Tensor> results;
  for (const Strided& output : outputs) results.push_back(materialize(output));
  return results;
}

}  // namespace netlap::cpu
