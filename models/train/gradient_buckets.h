#pragma once

#include "graph/ir/builder.h"
#include "models/train/parameter_pack.h"
#include "runtime/distributed/process_group.h"

namespace netlap {

// The part of a training step that spans the ranks. Its collectives depend on the pack alone, so
// they match on ranks whose batches differ in shape.

/// The sums over all ranks of some scalars of one type, by one collective.
Values sum_over_ranks(Builder& b, const ProcessGroup& ranks, const Values& scalars);

/// As `pack.flatten`, but summed over all ranks, by one collective for each bucket.
Values flatten_and_sum(Builder& b, const ProcessGroup& ranks, const ParameterPack& pack,
                       const Values& gradients);

/// Moves each collective up to just after the last gradient that it needs. Launches are listed and
/// given memory in the graph's order, so one that came last could not run beside the backward pass.
void start_collectives_early(Graph& graph);

}  // namespace netlap
