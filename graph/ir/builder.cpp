// How a node gets into the graph. The shorthands built on it are in builder_shorthands.cpp.
#include "graph/ir/builder.h"

#include <algorithm>

#include "graph/ir/canonicalize.h"
#include "graph/ir/constants.h"
#include "graph/ir/leaves.h"
#include "ops/primitives/views.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

std::string identity_of(const Op& op, const Values& inputs) {
  if (const auto* constant = op.as<Constant>()) {
    const Tensor& value = constant->value;
    const std::string type = to_string(value.type());
    if (value.bytes() > 256) return fmt::format("{}@{}", type, static_cast<void*>(value.data()));
    return type + '=' + std::string(reinterpret_cast<const char*>(value.data()), value.bytes());
  }
  std::string key = to_string(op);
  key += '\0';
  key.append(reinterpret_cast<const char*>(inputs.data()), inputs.size() * sizeof(Value));
  return key;
}

/// Folding must not turn a small model into a huge one, or take longer than running it would.
bool is_worth_folding(const Op& op, std::span<const cpu::Strided> inputs, Types outputs) {
  constexpr int64_t kFreeElements = 4 << 20;
  constexpr double kMostFlops = 4e9;
  int64_t held = 0;
  int64_t largest = 0;
  std::vector<TensorType> types;
  for (const cpu::Strided& input : inputs) {
    held += input.view.distinct_bytes() / size_of(input.view.dtype);
    largest = std::max(largest, input.view.count());
    types.push_back(input.view.type());
  }
  for (const TensorType& output : outputs) largest = std::max(largest, output.count());
  return largest <= std::max(kFreeElements, 8 * held) && op.flops(types, outputs) <= kMostFlops;
}

}  // namespace

Builder::Builder(Graph graph) : graph_(std::move(graph)) {
  for (int i = 0; i < graph_.size(); ++i) {
    shared_.emplace(identity_of(graph_.nodes[i].op, graph_.nodes[i].inputs), graph_.results(i));
    note_constant(i);
  }
}

Graph Builder::finish() && {
  remove_dead_code(graph_);
  return std::move(graph_);
}

Values Builder::emit_all(const Op& op, const Values& inputs) {
  if (op.traits().has_side_effects) return append(op, inputs, op.infer(graph_.types(inputs)));
  std::string key = identity_of(op, inputs);
  if (const auto found = shared_.find(key); found != shared_.end()) return found->second;
  std::vector<TensorType> types = op.infer(graph_.types(inputs));
  std::optional<Values> results;
  if (!inputs.empty()) results = canonicalize(*this, op, inputs, types);
  if (!inputs.empty() && !results) results = fold(op, inputs, types);
  if (!results) results = append(op, inputs, std::move(types));
  shared_.emplace(std::move(key), *results);
  return *results;
}

Values Builder::append(const Op& op, const Values& inputs, std::vector<TensorType> types) {
  for (const TensorType& type : types) type.count();  // throws if the size is absurd
  const int node = graph_.size();
  graph_.nodes.push_back({op, inputs, std::move(types), origin_});
  if (op.as<Input>()) graph_.inputs.push_back({node});
  note_constant(node);
  return graph_.results(node);
}

void Builder::note_constant(int node) {
  const Node& added = graph_.nodes[node];
  if (const auto* constant = added.as<Constant>()) {
    known_[{node}] = {constant->value, View::row_major(constant->value.type())};
  } else if (added.op.is_view()) {
    const std::optional<cpu::Strided> source = known_.at(added.input(0));
    if (!source) return;
    if (const auto view = added.op.view(source->view)) known_[{node}] = {source->storage, *view};
  }
}

std::optional<Values> Builder::fold(const Op& op, const Values& inputs,
                                    const std::vector<TensorType>& types) {
  std::vector<cpu::Strided> operands;
  for (const Value input : inputs) {
    const std::optional<cpu::Strided>& known = known_.at(input);
    if (!known || known->view.count() == 0) return std::nullopt;
    operands.push_back(*known);
  }
  // A view of a constant stays a view: whoever needs its elements lays them out once.
  if (op.is_view() && op.view(operands[0].view)) return std::nullopt;
  if (!is_worth_folding(op, operands, types)) return std::nullopt;
  if (op.is_view()) return {{constant(laid_out(operands[0]).reshaped(types[0].shape))}};
  const std::vector<Tensor> tensors = evaluated(op, operands);
  if (tensors.empty()) return std::nullopt;
  Values results;
  for (const Tensor& tensor : tensors) results.push_back(constant(tensor));
  return results;
}

std::optional<Tensor> Builder::constant_value(Value value) const {
  const std::optional<cpu::Strided>& known = known_.at(value);
  if (!known) return std::nullopt;
  return laid_out(*known);
}

std::optional<double> Builder::scalar_value(Value value) const {
  const std::optional<cpu::Strided>& known = known_.at(value);
  if (!known || known->view.distinct_bytes() != size_of(known->view.dtype)) return std::nullopt;
  return dispatch(known->view.dtype, [&]<class T>(T) {
    return static_cast<double>(known->storage.values<T>()[known->view.offset]);
  });
}

std::optional<double> Builder::uniform_value(Value value) const {
  if (!is_constant(value) || type(value).count() == 0) return std::nullopt;
  const std::vector<double> elements = laid_out(*known_.at(value)).to_vector<double>();
  const bool are_equal = std::ranges::count(elements, elements[0]) == std::ssize(elements);
  return are_equal ? std::optional(elements[0]) : std::nullopt;
}

Value Builder::unbroadcast(Value value) const {
  return producer(value).as<Broadcast>() ? producer(value).input(0) : value;
}

Value Builder::input(std::string name, TensorType type) {
  return emit(Input{std::move(name), std::move(type)}, {});
}

Value Builder::constant(Tensor value) { return emit(Constant{std::move(value)}, {}); }

Value Builder::variable(std::string name, Tensor initial, bool trainable) {
  return emit(Variable{std::move(name), std::move(initial), trainable}, {});
}

void Builder::update(Value variable, Value value) {
  expect_type("the new value of a variable", type(value), type(variable));
  // They are kept in the order of their variables, so that one is found quickly among many.
  std::vector<Update>& updates = graph_.updates;
  auto place = std::ranges::lower_bound(updates, variable, {}, &Update::variable);
  if (place != updates.end() && place->variable == variable) place = updates.erase(place);
  if (value != variable) updates.insert(place, {variable, value});
}

}  // namespace netlap
