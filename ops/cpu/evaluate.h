#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ops/primitives/op.h"
#include "runtime/tensor/tensor.h"

namespace netlap::cpu {

/// A view of a host tensor's memory.
struct Strided {
  Tensor storage;
  View view;
};

/// The elements, dense in `order`. The result's shape is `permuted(view.shape, order)`.
/// Shares the memory where it can.
Tensor materialize(const Strided& source, const Axes& order);
Tensor materialize(const Strided& source);

/// Runs one op that is not a view, now. Nothing if the CPU has no kernel for it. Throws on bad
/// data. No operand may be empty.
std::optional<std::vector<Tensor>> evaluate(const Op& op, std::span<const Strided> inputs);

}  // namespace netlap::cpu
