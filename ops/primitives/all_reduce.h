#pragma once

#include <memory>

#include "ops/primitives/op.h"
#include "runtime/distributed/communicator.h"

namespace netlap {

/// The sum over all ranks of a vector of floats. Each rank's program must hold the same ones in the
/// same order.
struct AllReduce {
  static constexpr std::string_view kName = "AllReduce";
  std::shared_ptr<Communicator> communicator;
  int ranks = 1;

  TensorType infer(Types inputs) const;
  std::string attributes() const;
  Traits traits() const { return {.has_side_effects = true}; }
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
};

}  // namespace netlap
