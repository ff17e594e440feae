#pragma once

#include "graph/lower/lower.h"
#include "graph/tune/selection.h"

namespace netlap {

enum class PlanFor : uint8_t {
  Run,
  Trial,  ///< a candidate being timed, to which pins and saved choices do not apply
};

/// Gives each launch a kernel and plans the memory. The engine is the pinned one, the saved one,
/// the fastest that gives the plain engine's result, or else the backend's first.
Program choose_engines(Plan plan, Selection& selection, PlanFor purpose);

}  // namespace netlap
