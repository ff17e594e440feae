#pragma once

#include "ops/cpu/evaluate.h"

namespace netlap {

// Work on constants. What was done for an earlier plan comes from the ConstantMemo in use, if any.

/// The elements in row-major order.
Tensor laid_out(const cpu::Strided& constant);
/// The op's results; none if the CPU has no kernel for it.
std::vector<Tensor> evaluated(const Op& op, std::span<const cpu::Strided> operands);

}  // namespace netlap
