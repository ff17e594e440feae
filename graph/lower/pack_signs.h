#pragma once

#include "graph/lower/lower.h"

namespace netlap {

/// Where a fused kernel reads a large tensor only to see which elements are positive, as the
/// gradient of a ReLU does, the kernel that writes the tensor also stores that, a bit an element.
void pack_signs(Plan& plan);

}  // namespace netlap
