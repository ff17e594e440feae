#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/builder.h"
#include "models/onnx/document.h"
#include "runtime/base/text.h"

namespace netlap::onnx {

struct Dynamic;

/// What an ONNX name stands for: a tensor, a sequence of them, or nothing (an input that is left
/// out, or an empty optional). Sequences and optionals exist only while importing.
struct Item {
  Value tensor;
  std::optional<Values> sequence;
  /// Set if the tensor depends on a length that the plan leaves open. An operator's own function
  /// never gets such an item: see padding/rules.h.
  std::shared_ptr<const Dynamic> dynamic;

  explicit operator bool() const { return tensor || sequence; }
};

/// An operator's results.
struct Items : std::vector<Item> {
  Items() = default;
  Items(Value value) { push_back({value}); }
  Items(Item item) { push_back(std::move(item)); }
  Items(const Values& values) {
    for (const Value value : values) push_back({value});
  }
};

class Importer;
class Padder;
struct Scope;

/// One node as its operator's function sees it. Whatever is missing, of the wrong kind or out of
/// range throws an InputError, to which the importer adds the node's name.
class Site {
 public:
  Site(Importer& importer, Scope& scope, const Operation& operation, Items inputs)
      : importer_(importer), scope_(scope), operation_(operation), inputs_(std::move(inputs)) {}

  const std::string& name() const { return operation_.source.op; }
  int opset() const;
  const ImportOptions& options() const;
  /// Null unless the import is for capacities.
  Padder* padder() const;
  size_t output_count() const { return operation_.outputs.size(); }
  /// Whether the model names this output.
  bool wants(size_t output) const;

  // Inputs.
  const Items& items() const { return inputs_; }
  bool has(size_t input) const { return input < inputs_.size() && inputs_[input]; }
  Value operator[](size_t input) const;
  /// An input that must have from `least` to `most` axes.
  Value ranked(size_t input, int64_t least, int64_t most) const;
  /// All from `first` on.
  Values tensors(size_t first = 0) const;
  const Values& sequence(size_t input) const;
  /// An input of any integer type, as i64.
  Value indices(size_t input) const;

  // The elements of values, now. If they depend on the model's inputs, the plan then holds only
  // for inputs that give the same elements.
  Tensor known(Value value) const;
  Shape known_integers(size_t input) const;
  std::vector<double> known_numbers(size_t input) const;
  int64_t known_integer(size_t input) const;
  double known_number(size_t input) const;

  // Attributes. Without a fallback they are required.
  const Attributes& attributes() const { return operation_.attributes; }
  const Attribute* find(std::string_view name) const;
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  bool flag(std::string_view name, bool fallback = false) const;
  double number(std::string_view name, std::optional<double> fallback = {}) const;
  std::string text(std::string_view name, std::optional<std::string> fallback = {}) const;
  Shape integers(std::string_view name, std::optional<Shape> fallback = {}) const;
  /// These two are empty if absent.
  std::vector<double> numbers(std::string_view name) const;
  Names texts(std::string_view name) const;
  Tensor tensor(std::string_view name) const;
  const Body& body(std::string_view name) const;
  /// A text that must be one of `choices`; the first is the default.
  std::string_view choice(std::string_view name,
                          std::initializer_list<std::string_view> choices) const;
  DType dtype(std::string_view name, DType fallback) const;
  /// The attribute "axis", as an axis of `x`.
  int64_t axis(Value x, int64_t fallback) const;
  /// A list that newer opsets take as an input and older ones as an attribute. Empty if absent.
  Shape list(size_t input, std::string_view attribute) const;

  /// Imports a subgraph, which sees the names that this node does.
  Items run(const Body& body, const Items& inputs) const;
  /// Imports the standard's definition of this operator in terms of others.
  Items expand() const;
  /// Imports another operator as a part of this node, as `opset` defines it.
  Items call(const std::string& op, Items inputs, Attributes attributes, size_t outputs,
             int opset) const;
  /// Imports this node with other inputs.
  Items import_with(Items inputs) const;
  /// f32 numbers in [0, 1): others for each call, and on each step.
  Value uniform(const Shape& shape) const;
  /// Throws if the graph has grown too large. An operator that adds nodes in a long loop asks this
  /// on the way.
  void expect_within_limits() const;

 private:
  const Builder& builder() const;

  Importer& importer_;
  Scope& scope_;
  const Operation& operation_;
  Items inputs_;
};

}  // namespace netlap::onnx
