#pragma once

#include "graph/lower/lower.h"
#include "graph/tune/selection.h"

namespace netlap {

/// Gives each launch a kernel, as `Selection::choose` decides, and plans the memory. The default is
/// the first engine of the backend that works.
Program choose_engines(Plan plan, Selection& selection, PlanFor purpose);

}  // namespace netlap
