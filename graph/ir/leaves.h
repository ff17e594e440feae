#pragma once

#include <string>

#include "ops/primitives/op.h"
#include "runtime/tensor/tensor.h"

namespace netlap {

// The nodes that have no inputs.

/// Set before each step, in row-major order.
struct Input {
  static constexpr std::string_view kName = "Input";
  std::string name;
  TensorType type;

  TensorType infer(Types /*inputs*/) const { return type; }
  std::string attributes() const { return '"' + name + '"'; }
};

struct Constant {
  static constexpr std::string_view kName = "Constant";
  Tensor value;

  TensorType infer(Types /*inputs*/) const { return value.type(); }
  /// Shows the value of a single element only, so a Builder compares constants by other means.
  std::string attributes() const;
};

/// A named value in device memory that lasts from step to step. Never folded.
struct Variable {
  static constexpr std::string_view kName = "Variable";
  std::string name;
  Tensor initial;
  bool trainable = false;  ///< a parameter, as opposed to state such as running statistics

  TensorType infer(Types /*inputs*/) const { return initial.type(); }
  std::string attributes() const { return '"' + name + '"'; }
};

}  // namespace netlap
