#include "runtime/execute/memory_blame.h"

#include <algorithm>

#include "runtime/base/text.h"

namespace netlap {

std::string blame_for_memory(const Program& program) {
  const auto written = [&](const Launch& launch) {
    int64_t bytes = launch.workspace >= 0 ? program.buffers[launch.workspace].bytes : 0;
    for (const Operand& output : launch.outputs) bytes += output.view.distinct_bytes();
    return bytes;
  };
  const auto largest = std::ranges::max_element(program.launches, {}, written);
  if (largest == program.launches.end() || largest->info.origin.sources().empty()) return "";
  return fmt::format("; {} writes the most, {}", largest->info.origin.label(),
                     format_bytes(written(*largest)));
}

}  // namespace netlap
