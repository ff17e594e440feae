#include "tools/cli/nearest_name.h"

#include <algorithm>

#include "models/files/file_kind.h"
#include "runtime/base/edit_distance.h"

namespace netlap {

std::optional<std::string> nearest_name(std::string typed, const std::vector<std::string>& names) {
  constexpr size_t kShortestStart = 3;
  typed = lower_case(std::move(typed));
  std::ranges::replace(typed, '_', '-');
  // Two swapped letters are two edits, but in a short word two edits make any other.
  const int64_t most = typed.size() < 4 ? 1 : 2;
  std::optional<std::string> nearest;
  int64_t least = INT64_MAX;
  for (const std::string& name : names) {
    const int64_t distance = edit_distance(typed, name);
    const bool is_start = typed.size() >= kShortestStart && name.starts_with(typed);
    // Other programs say --batch-size and --num-workers.
    const bool is_part = typed.starts_with(name + '-') || typed.ends_with('-' + name);
    if (distance >= least || (distance > most && !is_start && !is_part)) continue;
    nearest = name;
    least = distance;
  }
  return nearest;
}

}  // namespace netlap
