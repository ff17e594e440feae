#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "runtime/tensor.h"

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
};

/// While training, dropout draws from the i64 scalar Variable of this name, which the trainer
/// seeds and advances once a step.
constexpr const char* kRandomState = "netlap.random";

/// An ONNX model in memory, for no particular input sizes. Cheap to copy.
class Network {
 public:
  /// Reads an .onnx file, and any external data beside it.
  static Network load(const std::filesystem::path& path);
  /// From a serialised ModelProto. `name` is for messages.
  static Network parse(std::string_view bytes, std::string name);

  const std::string& name() const;
  /// Those that have no initializer.
  const std::vector<Signature>& inputs() const;
  const std::vector<Signature>& outputs() const;
  std::vector<OperatorUse> operators() const;

  NamedTensors initializers() const;
  /// The same model with these initializers replaced. Throws if a name or shape is not the model's.
  Network with_initializers(const NamedTensors& values) const;
  /// Writes the user's own model, atomically, with its current initializers.
  void save(const std::filesystem::path& path) const;

  /// The graph for inputs of these types, given in the order of `inputs()`. Throws an InputError
  /// that lists every unsupported operator, or names the node at fault.
  Graph import(const std::vector<TensorType>& inputs, const ImportOptions& options = {}) const;

  struct Content;

 private:
  std::shared_ptr<const Content> content_;
};

}  // namespace netlap
