#include "models/onnx/tracer.h"

#include <set>

#include "graph/compiler.h"
#include "graph/ir/leaves.h"
#include "models/network.h"
#include "models/onnx/padding/extents.h"
#include "ops/launch/open_backend.h"
#include "runtime/base/text.h"
#include "runtime/execute/executable.h"

namespace netlap::onnx {
namespace {

/// Beyond this, large values are dropped after use and computed again if they are needed again.
constexpr int64_t kMostHeldBytes = 256 << 20;
constexpr int64_t kLargeBytes = 4096;

cpu::Strided whole(const Tensor& tensor) { return {tensor, View::row_major(tensor.type())}; }

/// For an op that the compiler spells out, since it has no kernel of its own.
std::vector<Tensor> compile_and_run(const Op& op, const std::vector<cpu::Strided>& operands) {
  Builder b;
  Values inputs;
  std::vector<Tensor> values;
  for (const cpu::Strided& operand : operands) {
    inputs.push_back(b.input(std::to_string(inputs.size()), operand.view.type()));
    values.push_back(cpu::materialize(operand));
  }
  for (const Value result : b.emit_all(op, inputs)) b.output(std::to_string(result.output), result);
  Compiler compiler(open_backend("cpu"), {.tune = false});
  Residents residents(compiler.backend().device());
  return Executable(compiler.compile(std::move(b).finish()), residents).run(values);
}

std::vector<cpu::Strided> evaluate(const Node& node, const std::vector<cpu::Strided>& operands) {
  if (node.op.is_view()) {
    if (const auto view = node.op.view(operands[0].view)) return {{operands[0].storage, *view}};
    return {whole(cpu::materialize(operands[0]).reshaped(node.types[0].shape))};
  }
  std::optional<std::vector<Tensor>> tensors = cpu::evaluate(node.op, operands);
  if (!tensors) tensors = compile_and_run(node.op, operands);
  std::vector<cpu::Strided> results;
  for (const Tensor& tensor : *tensors) results.push_back(whole(tensor));
  return results;
}

}  // namespace

std::optional<Tracer::Computed> Tracer::recall(Value value) const {
  if (const auto found = computed_.find(value); found != computed_.end()) return found->second;
  const Node& node = b_.producer(value);
  if (const auto* constant = node.as<Constant>()) return Computed{whole(constant->value)};
  if (const auto* variable = node.as<Variable>()) {
    return Computed{whole(variable->initial), variable->name == kRandomState};
  }
  const auto* input = node.as<Input>();
  if (!input) return std::nullopt;
  if (!inputs_.contains(value)) {
    if (input->name == kSizesInput) fail("it needs a number that follows from a length");
    fail("it needs the values of the input \"{}\" to be planned, and only its shape is known",
         input->name);
  }
  return Computed{whole(inputs_.at(value)), !assumed_.contains(input->name)};
}

std::vector<int> Tracer::missing_nodes(Value value) const {
  std::set<int> missing;
  for (Values pending = {value}; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    if (recall(next) || !missing.insert(next.node).second) continue;
    const Values& inputs = b_.producer(next).inputs;
    pending.insert(pending.end(), inputs.begin(), inputs.end());
  }
  return {missing.begin(), missing.end()};
}

void Tracer::compute(int node) {
  const Node& source = b_.graph().nodes[node];
  std::vector<cpu::Strided> operands;
  bool varies = false;
  for (const Value input : source.inputs) {
    const Computed operand = *recall(input);
    operands.push_back(operand.elements);
    varies |= operand.varies;
  }
  std::vector<cpu::Strided> results;
  try {
    results = evaluate(source, operands);
  } catch (const InputError& error) {
    fail("{}: {}", source.origin.label(), error.what());
  }
  for (const Value value : b_.graph().results(node)) {
    if (computed_.emplace(value, Computed{results[value.output], varies}).second) {
      held_bytes_ += results[value.output].storage.bytes();
    }
  }
}

void Tracer::forget(Value value) {
  const auto found = computed_.find(value);
  if (found == computed_.end() || found->second.elements.storage.bytes() < kLargeBytes) return;
  held_bytes_ -= found->second.elements.storage.bytes();
  computed_.erase(found);
}

Tensor Tracer::peek(Value value) {
  const std::vector<int> nodes = missing_nodes(value);
  std::map<Value, int> last_reader;
  for (const int node : nodes) {
    for (const Value input : b_.graph().nodes[node].inputs) last_reader[input] = node;
  }
  for (const int node : nodes) {
    compute(node);
    for (const Value input : b_.graph().nodes[node].inputs) {
      if (held_bytes_ > kMostHeldBytes && last_reader[input] == node) forget(input);
    }
  }
  return cpu::materialize(recall(value)->elements);
}

Tensor Tracer::known(Value value) {
  if (std::optional<Tensor> constant = b_.constant_value(value)) return *constant;
  Tensor tensor = peek(value);
  if (!recall(value)->varies || tensor.count() == 0) return tensor;
  // A copy, since the caller may go on to change its input.
  if (const auto* input = b_.producer(value).as<Input>()) {
    return assumed_[input->name] = tensor.clone();
  }
  return expected_[value] = tensor.clone();
}

Value Tracer::guard() {
  b_.set_origin(Origin({"netlap.guard", "Guard", ""}));
  Values checks;
  for (const auto& [value, expected] : expected_) {
    const Value same = b_.equal(value, b_.constant(expected));
    checks.push_back(b_.reshape(b_.reduce(Fn::Min, same, all_axes(b_.rank(same))), {1}));
  }
  return checks.empty() ? Value() : b_.reduce(Fn::Min, b_.concat(checks, 0), {0});
}

}  // namespace netlap::onnx
