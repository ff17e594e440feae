#pragma once

#include <map>

#include "graph/ir/graph.h"
#include "graph/options.h"
#include "runtime/execute/program.h"

namespace netlap {

/// A buffer that lies inside another.
struct Nesting {
  int parent = 0;
  int64_t offset = 0;  ///< in elements
};

/// A graph in which every value has a place, as if all were stored. Views and Concat move no data:
/// the inputs of a Concat lie in its buffer already.
struct LaidOut {
  Graph graph;
  ValueMap<Operand> places;
  /// For each value, the one whose buffer it is a view of.
  ValueMap<Value> roots;
  std::vector<Buffer> buffers;
  std::map<int, Nesting> nestings;
};

/// Gives each op the strides that it asks for, through a Copy where an operand lacks them. Each
/// output and each update ends up row-major in a buffer of its own.
LaidOut assign_layouts(const Graph& graph, const CompileOptions& options);

}  // namespace netlap
