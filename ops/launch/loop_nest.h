#pragma once

#include <optional>
#include <vector>

#include "ops/launch/call.h"
#include "ops/primitives/fused.h"

namespace netlap {

/// One loop of a fused kernel. Operands are numbered as the call's inputs, then its outputs.
struct Loop {
  int64_t size = 1;
  bool reduced = false;
  Shape strides;                                 ///< for each operand
  std::vector<std::optional<Padding>> paddings;  ///< for each operand
};

/// The fewest loops that walk a Fused call's domain, outermost first, in the order in which its
/// main operand lies in memory. The strides of a packed operand count bits. Never empty.
std::vector<Loop> loop_nest(const Call& given);

}  // namespace netlap
