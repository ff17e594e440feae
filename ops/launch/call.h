#pragma once

#include <string>
#include <vector>

#include "ops/primitives/op.h"
#include "runtime/execute/device.h"

namespace netlap {

/// An op on laid-out operands: all that a backend needs to know to offer engines. No operand is
/// empty.
struct Call {
  Op op;
  std::vector<View> inputs;
  std::vector<View> outputs;
  /// For each input, whether it holds the same data on every launch. Empty means none does.
  std::vector<bool> constant;
  bool allow_tf32 = false;
  bool allow_tensor_cores = true;

  bool is_constant(size_t input) const { return input < constant.size() && constant[input]; }
  /// The type in which it multiplies, if the op has the trait `uses_tensor_cores`.
  DType multiplied_type() const { return inputs[1].dtype; }
  /// The arithmetic units that it could use.
  Math math() const;
  double flops() const;
  /// The least that must move to and from memory.
  int64_t bytes() const;
};

/// All that decides which engines apply and how fast they are. Calls with equal texts can share
/// a choice.
std::string to_string(const Call& call);

}  // namespace netlap
