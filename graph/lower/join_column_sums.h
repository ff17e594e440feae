#pragma once

#include "graph/lower/lower.h"

namespace netlap {

/// Joins a kernel that sums along rows with the later kernels that sum the same data down the
/// columns. A layer norm's backward pass then reads its operands once, for the gradients of its
/// input, of its scale and bias, and of the bias of the layer before. Only for a GPU.
void join_column_sums(Plan& plan);

}  // namespace netlap
