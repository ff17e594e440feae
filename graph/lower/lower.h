#pragma once

#include <vector>

#include "graph/ir/graph.h"
#include "graph/options.h"
#include "ops/launch/call.h"
#include "runtime/execute/program.h"

namespace netlap {

/// A program as plain data: its launches have no kernels yet, and its memory is not planned.
struct Plan {
  Program program;
  std::vector<Call> calls;  ///< one for each launch

  /// Removes the launches that are marked, with their calls.
  void erase(const std::vector<bool>& marked);
};

/// Whether any of the operands lies in the buffer.
bool uses(const std::vector<Operand>& operands, int buffer);

/// Whether the buffer is a temporary one, and the operand is all of it without gaps.
bool fills(const Operand& operand, const Buffer& buffer);

/// Assigns layouts and fuses. The graph must hold only ops that have kernels. Touches no device.
Plan lower(const Graph& graph, const CompileOptions& options);

}  // namespace netlap
