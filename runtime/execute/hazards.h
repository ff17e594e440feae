#pragma once

#include <vector>

#include "runtime/execute/program.h"

namespace netlap {

enum class Sharing : uint8_t {
  None,   ///< as if every buffer had memory of its own: the true data dependencies
  Arena,  ///< buffers lie at their offsets, so reusing memory orders its users too
};

/// For each launch, the earlier ones whose accesses conflict with its own, ascending. Any order
/// that respects these gives the result of the listed order. Most implied edges are left out.
std::vector<std::vector<int>> find_hazards(const Program& program, Sharing sharing);

}  // namespace netlap
