#pragma once

#include <set>
#include <string_view>
#include <unordered_map>

#include "graph/ir/builder.h"
#include "models/onnx/document.h"
#include "models/onnx/site.h"
#include "models/onnx/tracer.h"

namespace netlap::onnx {

class Padder;

/// The names that the operations of one body see.
struct Scope {
  const Body& body;
  int opset = 0;
  Scope* outer = nullptr;  ///< null for the main graph and for a function
  /// Inside a function: the attributes that references stand for.
  const Attributes* arguments = nullptr;
  /// Inside a function: the node that called it.
  const Source* caller = nullptr;
  /// The function is the standard's, so its nodes mean nothing to the user.
  bool is_standard = false;
  int depth = 0;
  std::unordered_map<std::string_view, Item> items;
};

/// Walks a document once and builds its graph. Control flow is decided on the way: a branch is
/// inlined and a loop is unrolled.
class Importer {
 public:
  Importer(const Document& document, const ImportOptions& options);

  /// Declares the next input. `value` may be empty, if only its type is known.
  void add_input(const std::string& name, const TensorType& type, const Tensor& value);
  /// Imports for capacities. The padder must last as long as this object is used.
  void pad_with(Padder& padder) { padder_ = &padder; }
  /// Declares the next input, of which only `dynamic` says the true shape.
  void add_padded_input(const std::string& name, const TensorType& type,
                        std::shared_ptr<const Dynamic> dynamic);
  /// The value of `kRandomState` with which the sizes that depend on random numbers are traced.
  void set_random_state(int64_t state) { random_state_ = state; }
  /// Imports the main graph.
  void run();
  /// After `run`, the type of one of the main graph's tensors.
  TensorType type_of(const std::string& name);
  /// After `run`, its elements, if they do not depend on the inputs.
  std::optional<Tensor> constant_of(const std::string& name);
  Trace finish() &&;

  // For Site.
  Builder& builder() { return b_; }
  const ImportOptions& options() const { return options_; }
  Padder* padder() const { return padder_; }
  Tensor known(Value value) { return tracer_.known(value); }
  Items run_subgraph(const Body& body, const Items& inputs, Scope& outer);
  Items apply(const Operation& operation, Items inputs, Scope& scope);
  /// For an operator that is written here, whatever the Padder would make of it.
  Items apply_as_usual(const Operation& operation, Items inputs, Scope& scope);
  Items expand(const Operation& operation, const Items& inputs, const Scope& scope);
  Value uniform(const Shape& shape);
  void expect_within_limits();

 private:
  Item look_up(const std::string& name, Scope& scope);
  Value initializer(const std::string& name, const Tensor& value);
  Items run_body(Scope& scope, const Items& inputs);
  void run_operation(const Operation& operation, Scope& scope);
  void refuse_dynamic_captures(const Operation& operation, Scope& scope);
  Items call(const Function& function, const Operation& operation, const Items& inputs,
             const Scope& scope, bool is_standard);

  const Document& document_;
  ImportOptions options_;
  Builder b_;
  Tracer tracer_{b_};
  Padder* padder_ = nullptr;
  Scope main_;
  std::set<std::string> statistics_;
  std::set<std::string> settings_;
  int64_t operations_ = 0;
  int weighed_nodes_ = 0;
  int64_t constant_bytes_ = 0;  ///< of those nodes
  int64_t most_constant_bytes_;
  uint64_t draws_ = 0;
  int64_t random_state_ = 0;
};

}  // namespace netlap::onnx
