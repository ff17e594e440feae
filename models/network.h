#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/graph.h"
#include "runtime/tensor/tensor.h"

namespace netlap {

struct Dimension {
  std::optional<int64_t> size;  ///< nothing if it is dynamic
  std::string name;             ///< of a dynamic one; may be empty
};

/// An input or output as the model declares it.
struct Signature {
  std::string name;
  DType dtype = DType::F32;
  std::optional<std::vector<Dimension>> shape;  ///< nothing if even the rank is unknown
};

/// "f32[batch,3,224,224]".
std::string to_string(const Signature& signature);

struct OperatorUse {
  std::string name;  ///< with its domain, unless that is the default one
  int count = 0;
  bool supported = true;
};

struct ImportOptions {
  /// Float initializers become trainable Variables under their own names, running statistics
  /// become Variables with updates, batch norm uses batch statistics, and dropout is live.
  bool training = false;
  /// While training, batch norm uses its running statistics and leaves them alone.
  bool freeze_batch_norm = false;
  /// While training, false makes dropout the identity.
  bool dropout = true;
};

/// While training, dropout draws from the i64 scalar Variable of this name, which the trainer
/// seeds and advances once a step.
constexpr const char* kRandomState = "netlap.random";

/// A graph made for inputs whose values, and not only types, may have shaped it: a Reshape's
/// target, an If's condition, the number of elements that NonZero finds.
struct Trace {
  /// Its inputs are the network's, then any optional ones that were given.
  Graph graph;
  /// The graph holds only while these inputs keep these values.
  NamedTensors assumed;
  /// If so, the graph has one more output, the last: a bool that says whether the computed values
  /// that shaped the graph came out the same. Where it is false, the other outputs mean nothing.
  bool guarded = false;
};

namespace onnx {
struct Document;
}

/// An ONNX model in memory, for no particular input sizes. Cheap to copy.
class Network {
 public:
  Network() = default;
  explicit Network(onnx::Document document);

  /// Reads an .onnx file, and any external data beside it.
  static Network load(const std::filesystem::path& path);
  /// From a serialised ModelProto. `name` is for messages.
  static Network parse(std::string_view bytes, std::string name);

  const onnx::Document& document() const { return *document_; }
  const std::string& name() const;
  /// Those that have no initializer.
  const std::vector<Signature>& inputs() const;
  /// Those that have one, which a caller may override.
  const std::vector<Signature>& optional_inputs() const;
  const std::vector<Signature>& outputs() const;
  /// The version of the default operator set.
  int opset() const;
  /// By name, counting those in subgraphs and in the model's own functions.
  std::vector<OperatorUse> operators() const;
  /// Throws an InputError that lists every unsupported operator, or names an unsupported type.
  void expect_supported() const;
  /// Throws an InputError unless the names, types and shapes are the declared ones.
  void expect_inputs(const NamedTensors& inputs) const;

  NamedTensors initializers() const;
  /// The same model with these initializers replaced. Throws if a name or shape is not the model's.
  Network with_initializers(const NamedTensors& values) const;
  /// Writes the user's own model, atomically, with its current initializers.
  void save(const std::filesystem::path& path) const;

  /// The graph for inputs of these types, given in the order of `inputs()`. Throws an InputError
  /// that lists every unsupported operator, or names the node at fault.
  Graph import(const std::vector<TensorType>& inputs, const ImportOptions& options = {}) const;
  /// The same, but serves also where the inputs' values set shapes or steer control flow.
  Trace trace(const NamedTensors& inputs, const ImportOptions& options = {}) const;

  /// A model of just the nodes with this name or module, and their weights. What they read from
  /// other nodes becomes inputs, of the types that it has when the whole model gets `inputs`.
  Network extract(const std::string& node, const NamedTensors& inputs) const;

 private:
  std::shared_ptr<const onnx::Document> document_;
};

}  // namespace netlap
