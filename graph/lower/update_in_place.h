#pragma once

#include <span>

#include "graph/lower/lower.h"

namespace netlap {

/// A variable and the temporary buffer that its new value is computed into.
struct Assignment {
  Operand variable;
  Operand value;
  Origin origin;
};

/// Has each new value written straight over the variable if nothing needs the old one afterwards,
/// and else copied there at the end of the step.
void update_in_place(Plan& plan, std::span<const Assignment> assignments);

}  // namespace netlap
