#pragma once

#include <map>
#include <optional>

#include "graph/ir/builder.h"

namespace netlap::onnx {

/// Computes values of a graph that is still being built, on the CPU, and keeps track of what the
/// graph has thereby come to assume about its inputs. Each node is computed once while memory
/// allows, so a loop costs time in proportion to its trips.
class Tracer {
 public:
  explicit Tracer(Builder& b) : b_(b) {}

  void provide(Value input, Tensor value) { inputs_[input] = std::move(value); }

  /// Throws if the value depends on an input that was not provided.
  Tensor known(Value value);
  /// The same, but the graph does not come to depend on the answer.
  Tensor peek(Value value);

  /// The inputs whose own elements were asked for.
  const NamedTensors& assumed() const { return assumed_; }
  /// Adds a bool that says whether all other values asked for come out the same again. Nothing if
  /// they cannot differ.
  Value guard();

 private:
  struct Computed {
    cpu::Strided elements;
    bool varies = false;  ///< it may be another in another run
  };

  std::optional<Computed> recall(Value value) const;
  std::vector<int> missing_nodes(Value value) const;
  void compute(int node);
  void forget(Value value);

  Builder& b_;
  std::map<Value, Tensor> inputs_;
  std::map<Value, Computed> computed_;
  int64_t held_bytes_ = 0;
  NamedTensors assumed_;
  std::map<Value, Tensor> expected_;
};

}  // namespace netlap::onnx
