#include "models/onnx/importer.h"

#include <algorithm>
#include <cmath>

#include "graph/ir/leaves.h"
#include "models/onnx/limits.h"
#include "models/onnx/model_file.h"
#include "models/onnx/operators.h"
#include "models/onnx/padding/padder.h"
#include "models/onnx/reads.h"
#include "models/onnx/shapes.h"
#include "runtime/tensor/scalar_math.h"

namespace netlap::onnx {
namespace {

/// An error that names its node already.
class NodeError : public InputError {
 public:
  using InputError::InputError;
};

/// Finds the names of batch norm's running statistics, through subgraphs and calls of functions.
class StatisticsSearch {
 public:
  explicit StatisticsSearch(const Document& document) : document_(document) {}

  std::set<std::string> in(const Body& body, int depth = 0) {
    std::set<std::string> names;
    if (depth > kMostDepth) return names;
    for (auto next = body.operations.rbegin(); next != body.operations.rend(); ++next) {
      const Names& inputs = next->inputs;
      if (next->source.op == "BatchNormalization" && inputs.size() == 5) {
        names.insert({inputs[3], inputs[4]});
      } else if (next->source.op == "Identity" && inputs.size() == 1 && next->outputs.size() == 1) {
        if (names.contains(next->outputs[0])) names.insert(inputs[0]);
      } else {
        add_from_call(*next, names, depth);
      }
      for (const Body* nested : next->bodies()) names.merge(in(*nested, depth + 1));
    }
    return names;
  }

 private:
  void add_from_call(const Operation& call, std::set<std::string>& names, int depth) {
    const auto function = document_.functions.find(call.qualified_name());
    if (function == document_.functions.end()) return;
    const Body& body = function->second.body;
    const auto [inner, is_new] = by_function_.try_emplace(function->first);
    if (is_new) inner->second = in(body, depth + 1);
    for (size_t i = 0; i < std::min(call.inputs.size(), body.inputs.size()); ++i) {
      if (inner->second.contains(body.inputs[i])) names.insert(call.inputs[i]);
    }
  }

  const Document& document_;
  std::map<std::string, std::set<std::string>> by_function_;
};

/// The names that operators read as settings, and nothing reads as anything else.
std::set<std::string> find_settings(const Document& document) {
  Reads reads = find_reads(document);
  std::erase_if(reads.settings,
                [&](const std::string& name) { return reads.operands.contains(name); });
  return std::move(reads.settings);
}

/// Exporters also store a formula's numbers and attention masks as initializers.
bool looks_like_parameter(const std::string& name, const Tensor& value) {
  if (value.count() == 1 && name.starts_with("val_")) return false;  // the dynamo exporter's
  if (is_8_bit_float(value.dtype())) return false;
  if (!is_float(value.dtype()) || value.rank() == 0 || value.count() == 0) return false;
  const Tensor numbers = value.cast(DType::F32);
  return std::ranges::none_of(numbers.values<float>(), [](float x) { return x < -1e30F; });
}

int64_t stored_bytes(const Body& body) {
  int64_t bytes = 0;
  for (const auto& [name, value] : body.initializers) bytes += value.bytes();
  for (const Operation& operation : body.operations) {
    for (const auto& [name, attribute] : operation.attributes) {
      if (const auto* value = std::get_if<Tensor>(&attribute)) bytes += value->bytes();
    }
    for (const Body* nested : operation.bodies()) bytes += stored_bytes(*nested);
  }
  return bytes;
}

Source source_in(const Operation& operation, const Scope& scope) {
  if (!scope.caller) return operation.source;
  if (scope.is_standard) return *scope.caller;
  const Source& own = operation.source;
  return {scope.caller->name + '/' + own.name, own.op,
          scope.caller->module.empty() ? own.module : scope.caller->module};
}

/// With the caller's attributes in place of references to them.
Operation resolved(Operation operation, const Attributes& arguments) {
  for (auto next = operation.attributes.begin(); next != operation.attributes.end();) {
    const auto* reference = std::get_if<Reference>(&next->second);
    const auto argument = reference ? arguments.find(reference->name) : arguments.end();
    if (reference && argument == arguments.end()) {
      next = operation.attributes.erase(next);
      continue;
    }
    if (reference) next->second = argument->second;
    ++next;
  }
  return operation;
}

}  // namespace

Importer::Importer(const Document& document, const ImportOptions& options)
    : document_(document),
      options_(options),
      main_{document.body, document.opset},
      most_constant_bytes_(kMostComputedBytes +
                           kComputedPerStoredByte * stored_bytes(document.body)) {
  if (!options.training) return;
  statistics_ = StatisticsSearch(document).in(document.body);
  settings_ = find_settings(document);
}

void Importer::add_input(const std::string& name, const TensorType& type, const Tensor& value) {
  bounded(type.rank(), 0, kMostAxes, "the number of an input's axes");
  const Value input = b_.input(name, type);
  main_.items[name] = {input};
  if (value) tracer_.provide(input, value);
}

void Importer::add_padded_input(const std::string& name, const TensorType& type,
                                std::shared_ptr<const Dynamic> dynamic) {
  add_input(name, type, {});
  main_.items[name].dynamic = std::move(dynamic);
}

void Importer::run() {
  for (const Operation& operation : document_.body.operations) run_operation(operation, main_);
  b_.set_origin({});
  for (const std::string& name : document_.body.outputs) {
    const Item item = look_up(name, main_);
    if (!item.tensor) fail("the output \"{}\" is not a tensor", name);
    b_.output(name, padder_ ? padder_->output(item) : item.tensor);
  }
}

TensorType Importer::type_of(const std::string& name) {
  const Value value = look_up(name, main_).tensor;
  if (!value) fail("\"{}\" is not a tensor", name);
  return b_.type(value);
}

std::optional<Tensor> Importer::constant_of(const std::string& name) {
  const Value value = look_up(name, main_).tensor;
  return value ? b_.constant_value(value) : std::nullopt;
}

Trace Importer::finish() && {
  const Value guard = tracer_.guard();
  if (guard) b_.output("netlap.guard", guard);
  return {std::move(b_).finish(), tracer_.assumed(), static_cast<bool>(guard)};
}

Value Importer::initializer(const std::string& name, const Tensor& value) {
  if (!options_.training) return b_.constant(value);
  if (statistics_.contains(name)) return b_.variable(name, value, false);
  const bool is_trained = !settings_.contains(name) && looks_like_parameter(name, value);
  return is_trained ? b_.variable(name, value, true) : b_.constant(value);
}

Item Importer::look_up(const std::string& name, Scope& scope) {
  if (name.empty()) return {};
  for (Scope* next = &scope; next; next = next->outer) {
    if (const auto found = next->items.find(name); found != next->items.end()) return found->second;
    const auto stored = next->body.initializers.find(name);
    if (stored == next->body.initializers.end()) continue;
    const Tensor& value = stored->second;
    return next->items[stored->first] = {next == &main_ ? initializer(name, value)
                                                        : b_.constant(value)};
  }
  fail("\"{}\" is not an input, an initializer or any node's output", name);
}

Items Importer::run_body(Scope& scope, const Items& inputs) {
  if (scope.depth > kMostDepth) {
    fail("subgraphs and functions are nested more than {} deep", kMostDepth);
  }
  const Body& body = scope.body;
  for (size_t i = 0; i < body.inputs.size(); ++i) {
    if (i < inputs.size()) {
      scope.items[body.inputs[i]] = inputs[i];
    } else if (!body.initializers.contains(body.inputs[i])) {
      scope.items[body.inputs[i]] = {};
    }
  }
  const Origin origin = b_.origin();
  for (const Operation& operation : body.operations) run_operation(operation, scope);
  b_.set_origin(origin);
  Items results;
  for (const std::string& name : body.outputs) {
    // A standard function defines only the optional outputs that were asked for.
    const bool undefined = scope.is_standard && !scope.outer && !scope.items.contains(name);
    results.push_back(undefined ? Item{} : look_up(name, scope));
  }
  return results;
}

Items Importer::run_subgraph(const Body& body, const Items& inputs, Scope& outer) {
  if (inputs.size() > body.inputs.size()) {
    fail("its subgraph takes {} inputs, but is given {}", body.inputs.size(), inputs.size());
  }
  ++operations_;
  expect_within_limits();
  Scope scope{body,         outer.opset,       &outer,         outer.arguments,
              outer.caller, outer.is_standard, outer.depth + 1};
  return run_body(scope, inputs);
}

Items Importer::call(const Function& function, const Operation& operation, const Items& inputs,
                     const Scope& scope, bool is_standard) {
  if (!is_standard && inputs.size() > function.body.inputs.size()) {
    fail("it takes {} inputs, but is given {}", function.body.inputs.size(), inputs.size());
  }
  Attributes arguments = operation.attributes;
  arguments.insert(function.defaults.begin(), function.defaults.end());
  const Source caller = source_in(operation, scope);
  Scope inner{.body = function.body,
              .opset = function.opset > 0 ? function.opset : scope.opset,
              .arguments = &arguments,
              .caller = &caller,
              .is_standard = is_standard,
              .depth = scope.depth + 1};
  return run_body(inner, inputs);
}

Items Importer::expand(const Operation& operation, const Items& inputs, const Scope& scope) {
  std::vector<std::optional<TensorType>> types(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].tensor) types[i] = b_.type(inputs[i].tensor);
  }
  return call(standard_function(operation, scope.opset, types), operation, inputs, scope, true);
}

/// A loop would pass on what its body makes of such a tensor as if it had no padding.
void Importer::refuse_dynamic_captures(const Operation& operation, Scope& scope) {
  if (operation.bodies().empty()) return;
  for (const std::string& name : operation.reads()) {
    if (const Item item = look_up(name, scope); item.dynamic) Padder::refuse(item);
  }
}

Items Importer::apply_as_usual(const Operation& operation, Items inputs, Scope& scope) {
  const Operator& known = *find_operator(operation.qualified_name(), scope.opset);
  return known.import(b_, Site(*this, scope, operation, std::move(inputs)));
}

Items Importer::apply(const Operation& operation, Items inputs, Scope& scope) {
  const std::string name = operation.qualified_name();
  const auto own = document_.functions.find(name);
  const Operator* known = find_operator(name, scope.opset);
  const bool is_composed = known != nullptr && known->kind == Operator::Composed;
  if (known != nullptr && (!is_composed || own == document_.functions.end())) {
    const Site site(*this, scope, operation, std::move(inputs));
    if (!padder_ || is_composed) return known->import(b_, site);
    if (name != "If") refuse_dynamic_captures(operation, scope);
    if (!padder_->concerns(site)) return known->import(b_, site);
    padder_->count_work({}, {});
    Items results = padder_->apply(site);
    padder_->count_work(site.items(), results);
    return results;
  }
  if (own == document_.functions.end()) return expand(operation, inputs, scope);
  return call(own->second, operation, inputs, scope, false);
}

void Importer::expect_within_limits() {
  const Graph& graph = b_.graph();
  if (operations_ > kMostOperations || graph.size() > 4 * kMostOperations) {
    fail("with loops and functions written out, the model has more than {} nodes", kMostOperations);
  }
  for (; weighed_nodes_ < graph.size(); ++weighed_nodes_) {
    const auto* constant = graph.nodes[weighed_nodes_].as<Constant>();
    if (constant) constant_bytes_ += constant->value.bytes();
  }
  if (constant_bytes_ > most_constant_bytes_) {
    fail("the constants computed up to here take {}, but the limit for a model of this size is {}",
         format_bytes(constant_bytes_), format_bytes(most_constant_bytes_));
  }
}

void Importer::run_operation(const Operation& operation, Scope& scope) {
  const Origin origin(source_in(operation, scope));
  try {
    ++operations_;
    b_.set_origin(origin);
    Items inputs;
    for (const std::string& name : operation.inputs) inputs.push_back(look_up(name, scope));
    const Items results = scope.arguments
                              ? apply(resolved(operation, *scope.arguments), inputs, scope)
                              : apply(operation, std::move(inputs), scope);
    for (size_t i = 0; i < operation.outputs.size(); ++i) {
      if (operation.outputs[i].empty()) continue;
      if (i >= results.size()) {
        fail("it gives {} outputs, but the model names {}", results.size(),
             operation.outputs.size());
      }
      if (results[i].tensor) bounded(b_.rank(results[i].tensor), 0, kMostAxes, "a result's rank");
      scope.items[operation.outputs[i]] = results[i];
    }
    expect_within_limits();
  } catch (const NodeError&) {
    throw;
  } catch (const InputError& error) {
    throw NodeError(fmt::format("{}: {}", origin.label(), error.what()));
  }
}

Value Importer::uniform(const Shape& shape) {
  const auto word = [&](uint64_t bits) {
    return b_.constant(Tensor::of<int64_t>({}, {static_cast<int64_t>(bits)}));
  };
  const Value state = b_.variable(kRandomState, Tensor::of<int64_t>({}, {random_state_}), false);
  if (!options_.training) b_.update(state, b_.add(state, 1.0));
  Value key = b_.add(b_.mul(state, word(0x9e3779b97f4a7c15)), word(scalar::scramble(++draws_)));
  if (shape.empty()) return b_.apply(Fn::Uniform, {key, 0.0});
  // Each row is a stream of its own, so no index of the full size has to be stored.
  const int64_t last = std::ssize(shape) - 1;
  for (int64_t axis = 0; axis < last; ++axis) {
    const int64_t rows = element_count(part(shape, axis + 1, last));
    key = b_.add(key, b_.mul(positions(b_, shape, axis), word(rows)));
  }
  return b_.apply(Fn::Uniform, {key, positions(b_, shape, last)});
}

}  // namespace netlap::onnx
