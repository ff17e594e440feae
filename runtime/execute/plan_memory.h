#pragma once

#include "runtime/execute/program.h"

namespace netlap {

enum class Concurrency : uint8_t {
  Serial,    ///< the least memory
  Branches,  ///< small buffers are kept apart where that lets branches run side by side
};

/// Gives every arena buffer its offset, and every launch the edges that make this reuse safe.
void plan_memory(Program& program, Concurrency concurrency);

}  // namespace netlap
