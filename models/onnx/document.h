#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "models/network.h"

/// An ONNX model as plain data, so that only the few files that read and write it need protobuf.
namespace netlap::onnx {

constexpr int kOldestOpset = 1;
constexpr int kNewestOpset = 29;

using Names = std::vector<std::string>;

struct Body;

/// Inside a function, stands for the caller's attribute of this name.
struct Reference {
  std::string name;
};

using Attribute = std::variant<int64_t, double, std::string, Shape, std::vector<double>, Names,
                               Tensor, std::shared_ptr<const Body>, Reference>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// An ONNX node. An empty name among its inputs or outputs is one that is left out.
struct Operation {
  Source source;       ///< its name is never empty
  std::string domain;  ///< empty for the default one
  Names inputs;
  Names outputs;
  Attributes attributes;
  std::string overload;

  /// The operator's name, after its domain unless that is the default one.
  std::string qualified_name() const;
  /// The bodies among its attributes.
  std::vector<const Body*> bodies() const;
  /// Its inputs, and the names that its bodies take from outside.
  Names reads() const;
};

/// An ONNX graph: the model's, a branch, a loop's body or a function's.
struct Body {
  Names inputs;
  Names outputs;
  NamedTensors initializers;
  std::vector<Operation> operations;  ///< each after those whose results it reads
};

struct Function {
  Body body;
  Attributes defaults;
  int opset = 0;  ///< of the default domain; 0 for the caller's
};

/// The protobuf message that a document was read from.
struct Original;

struct Document {
  std::string name;  ///< for messages
  int opset = kNewestOpset;
  std::vector<Signature> inputs;
  std::vector<Signature> optional_inputs;
  std::vector<Signature> outputs;
  Body body;
  std::map<std::string, Function> functions;  ///< by `Operation::qualified_name`
  /// Why the model cannot run although it could be read; empty if there is no such reason.
  std::string refusal;
  std::shared_ptr<const Original> original;  ///< null unless it was read
};

/// Orders the operations so that each comes after those it reads from, moving as few as it can.
/// Throws if there is a cycle, or if two define one name.
void sort_operations(Body& body);

/// PyTorch's TorchScript exporter stores equal parameters once, and starts the graph with Identity
/// nodes that carry the others' names. Makes each an initializer again, so that it can change by
/// itself. Only for that exporter's files: any other Identity is a second use of one parameter.
void untie_initializers(Document& document);

/// Calls `visit` on each operation, those in nested bodies included.
void for_each_operation(const Body& body, const std::function<void(const Operation&)>& visit);

}  // namespace netlap::onnx
