#include "models/onnx/training_mode.h"

#include <algorithm>
#include <optional>
#include <set>
#include <tuple>

#include "models/onnx/limits.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap::onnx {
namespace {

using Kind = TrainingNode::Kind;

/// What a value would mean as a Dropout's flag. A constant that is not known to be false is On.
enum class Flag : uint8_t { Off, On, FromInput };

/// Nothing unless it is a single number.
std::optional<double> number_in(const Attribute& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return static_cast<double>(*integer);
  if (const auto* real = std::get_if<double>(&value)) return *real;
  const auto* tensor = std::get_if<Tensor>(&value);
  if (tensor == nullptr || tensor->count() != 1) return std::nullopt;
  return tensor->to_vector<double>()[0];
}

Flag flag_of(std::optional<double> number) { return number == 0.0 ? Flag::Off : Flag::On; }

/// The main graph, or one call of a function.
struct Call {
  std::string function;
  int opset = 0;
  std::map<std::string, double> arguments;  ///< the attributes that are single numbers
  int depth = 0;

  std::optional<double> number(const Attribute& value) const {
    const auto* reference = std::get_if<Reference>(&value);
    if (reference == nullptr) return number_in(value);
    const auto found = arguments.find(reference->name);
    return found == arguments.end() ? std::nullopt : std::optional(found->second);
  }

  std::optional<double> number(const Operation& operation, std::string_view attribute) const {
    const auto found = operation.attributes.find(attribute);
    return found == operation.attributes.end() ? std::nullopt : number(found->second);
  }
};

/// The values of one body.
struct Scope {
  const Scope* outer = nullptr;
  std::map<std::string, Flag> flags;
  std::map<std::string, const Operation*> producers;

  Flag flag(const std::string& name) const {
    if (const auto found = flags.find(name); found != flags.end()) return found->second;
    return outer != nullptr ? outer->flag(name) : Flag::Off;
  }

  /// The node that gives `reader` that input, if it is of this operator.
  const Operation* producer(const Operation* reader, size_t input, std::string_view op) const {
    if (reader == nullptr || input >= reader->inputs.size()) return nullptr;
    const auto found = producers.find(reader->inputs[input]);
    return found != producers.end() && found->second->qualified_name() == op ? found->second
                                                                             : nullptr;
  }
};

bool uses_batch_statistics(const Operation& norm, const Call& call) {
  if (call.opset >= 14) return call.number(norm, "training_mode").value_or(0) != 0;
  if (const auto is_test = call.number(norm, "is_test")) return *is_test == 0;  // before opset 7
  return std::any_of(norm.outputs.begin() + 1, norm.outputs.end(),
                     [](const std::string& name) { return !name.empty(); });
}

bool is_live(const Operation& dropout, const Scope& scope, const Call& call) {
  if (call.opset < 7) return call.number(dropout, "is_test") == 0.0;
  return dropout.inputs.size() > 2 && scope.flag(dropout.inputs[2]) == Flag::On;
}

std::optional<TrainingNode> match_stochastic_depth(const Operation& division, const Scope& scope,
                                                   const Call& call) {
  const Operation* cast = scope.producer(&division, 0, "Cast");
  const Operation* less = scope.producer(cast, 0, "Less");
  const Operation* uniform = scope.producer(less, 0, "RandomUniformLike");
  if (uniform == nullptr || uniform->inputs.empty() || call.opset < 9) return std::nullopt;
  // What differs from one call of a function to the next cannot be rewritten in its body.
  const auto literal = [](const Operation* operation, std::string_view attribute) {
    return operation != nullptr ? Call().number(*operation, attribute) : std::nullopt;
  };
  const double survival = literal(scope.producer(less, 1, "Constant"), "value").value_or(0);
  const std::optional<double> type = literal(cast, "to");
  if (!(survival > 0 && survival <= 1) || !type || !(*type > 0 && *type < 256) ||
      literal(scope.producer(&division, 1, "Constant"), "value") != survival ||
      literal(uniform, "low").value_or(0) != 0 || literal(uniform, "high").value_or(1) != 1) {
    return std::nullopt;
  }
  return TrainingNode{Kind::StochasticDepth, call.function, division.outputs[0],
                      uniform->inputs[0],    survival,      static_cast<int64_t>(*type)};
}

/// Follows constants through the model, to the flags of its dropouts.
class Search {
 public:
  explicit Search(const Document& document) : document_(document) {}

  std::vector<TrainingNode> run() && {
    visit(document_.body, {}, nullptr, {.opset = document_.opset});
    return std::move(found_);
  }

 private:
  using Flags = std::vector<Flag>;

  /// Returns the flags of the outputs. Inputs beyond `given` count as the model's own.
  Flags visit(const Body& body, const Flags& given, const Scope* outer, const Call& call) {
    Scope scope{outer};
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      scope.flags[body.inputs[i]] = i < given.size() ? given[i] : Flag::FromInput;
    }
    for (const auto& [name, value] : body.initializers) {
      scope.flags[name] = flag_of(number_in(value));
    }
    for (const Operation& operation : body.operations) {
      if (operation.outputs.empty()) continue;
      inspect(operation, scope, call);
      const Flags results = evaluate(operation, scope, call);
      for (size_t i = 0; i < operation.outputs.size() && !results.empty(); ++i) {
        if (operation.outputs[i].empty()) continue;
        scope.flags[operation.outputs[i]] = results[std::min(i, results.size() - 1)];
        scope.producers[operation.outputs[i]] = &operation;
      }
    }
    Flags results;
    for (const std::string& name : body.outputs) results.push_back(scope.flag(name));
    return results;
  }

  void inspect(const Operation& operation, const Scope& scope, const Call& call) {
    const std::string op = operation.qualified_name();
    if (op == "BatchNormalization" && uses_batch_statistics(operation, call)) {
      found_.push_back({Kind::BatchNorm, call.function, operation.outputs[0]});
    } else if (op == "Dropout" && is_live(operation, scope, call)) {
      found_.push_back({Kind::Dropout, call.function, operation.outputs[0]});
    } else if (op == "Div") {
      if (auto mask = match_stochastic_depth(operation, scope, call)) found_.push_back(*mask);
    }
  }

  /// The last flag stands for any further outputs.
  Flags evaluate(const Operation& operation, const Scope& scope, const Call& call) {
    const std::string op = operation.qualified_name();
    Flags inputs;
    for (const std::string& name : operation.inputs) inputs.push_back(scope.flag(name));
    if (const auto own = document_.functions.find(op); own != document_.functions.end()) {
      return evaluate_call(own->second, operation, std::move(inputs), call);
    }
    if (op == "Constant" && operation.attributes.size() == 1) {
      return {flag_of(call.number(operation.attributes.begin()->second))};
    }
    for (const Body* body : operation.bodies()) visit(*body, {}, &scope, call);
    if (inputs.empty() || std::ranges::count(inputs, Flag::FromInput) > 0 ||
        !operation.bodies().empty()) {
      return {Flag::FromInput};
    }
    if (op == "Not") return {inputs[0] == Flag::Off ? Flag::On : Flag::Off};
    const bool keeps_value = op == "Identity" || op == "Cast" || op == "Reshape" || op == "Squeeze";
    return {keeps_value ? inputs[0] : Flag::On};
  }

  /// A function is searched once for each set of arguments that it gets.
  Flags evaluate_call(const Function& function, const Operation& operation, Flags inputs,
                      const Call& caller) {
    if (caller.depth > kMostDepth || ++calls_made_ > kMostOperations) return {Flag::FromInput};
    Call call{operation.qualified_name(), function.opset > 0 ? function.opset : caller.opset};
    call.depth = caller.depth + 1;
    for (const Attributes* attributes : {&operation.attributes, &function.defaults}) {
      for (const auto& [name, value] : *attributes) {
        const std::optional<double> number = caller.number(value);
        if (number) call.arguments.emplace(name, *number != 0 ? 1 : 0);
      }
    }
    inputs.resize(function.body.inputs.size(), Flag::Off);
    const auto [known, is_new] = results_.try_emplace({call.function, inputs, call.arguments});
    if (is_new) known->second = visit(function.body, inputs, nullptr, call);
    return known->second;
  }

  const Document& document_;
  std::map<std::tuple<std::string, Flags, std::map<std::string, double>>, Flags> results_;
  int64_t calls_made_ = 0;
  std::vector<TrainingNode> found_;
};

}  // namespace

std::vector<TrainingNode> find_training_nodes(const Document& document) {
  return Search(document).run();
}

void note_training_mode(const Document& document) {
  std::set<std::string_view> effects;
  for (const TrainingNode& node : find_training_nodes(document)) {
    if (node.kind == Kind::BatchNorm) effects.insert("batch norm uses each batch's statistics");
    if (node.kind == Kind::Dropout) effects.insert("dropout is live");
    if (node.kind == Kind::StochasticDepth) effects.insert("stochastic depth is live");
  }
  if (effects.empty()) return;
  notice(
      fmt::format("{} is in training mode: {}; for inference, use an export in evaluation mode or "
                  "the file that `netlap train -o` writes",
                  document.name, join(effects, " and ")));
}

void note_random_nodes(const Document& document) {
  std::vector<std::string> labels;
  const auto check = [&](const Operation& operation) {
    const std::string op = operation.qualified_name();
    if (op.starts_with("RandomUniform") || op.starts_with("RandomNormal") || op == "Bernoulli") {
      labels.push_back(Origin(operation.source).label());
    }
  };
  for_each_operation(document.body, check);
  for (const auto& [name, function] : document.functions) for_each_operation(function.body, check);
  if (labels.empty()) return;
  notice(fmt::format(
      "the trained model still draws random numbers, in {}{}; if that is meant for training only, "
      "load the weights into the framework's model and export it in evaluation mode",
      labels[0], labels.size() > 1 ? fmt::format(" and {} more", labels.size() - 1) : ""));
}

}  // namespace netlap::onnx
