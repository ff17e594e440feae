#pragma once

#include "graph/ir/builder.h"

namespace netlap {

/// Exporters write a group norm as a norm over a reshape to [N, groups, rest], which a
/// channels-last tensor can follow only through a copy. This makes it a Norm with `group` on the
/// tensor itself.
bool recognize_group_norms(Graph& graph);

/// For x [N, C, ...]: each channel becomes the sum over its run of `group` consecutive channels.
Value sum_in_groups(Builder& b, Value x, int64_t group);

}  // namespace netlap
