#pragma once

#include "graph/lower/lower.h"

namespace netlap {

/// Removes the copies that only reorder whole rows of a tensor, as for a space-to-batch rewrite, a
/// pixel shuffle or a division into windows. Strides cannot express such a reordering until some
/// axes are split, so the fused kernels beside it split theirs. Either all that read the copy read
/// its source instead, or the one that writes the source writes the copy too.
void absorb_reorderings(Plan& plan);

}  // namespace netlap
