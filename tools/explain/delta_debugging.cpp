#include "tools/explain/delta_debugging.h"

#include <algorithm>

namespace netlap {

void remove_runs(const std::function<size_t()>& size,
                 const std::function<void(const std::vector<bool>& kept)>& attempt) {
  // From the last run to the first, so that a removal does not move those that are still to come.
  const auto removes_any = [&](size_t length) {
    const size_t before = size();
    for (size_t end = before; end > 0; end -= std::min(end, length)) {
      std::vector<bool> kept(size(), true);
      for (size_t i = end - std::min(end, length); i < end; ++i) kept[i] = false;
      attempt(kept);
    }
    return size() < before;
  };
  for (size_t length = (size() + 1) / 2; length > 1; length = (std::min(length, size()) + 1) / 2) {
    removes_any(length);
  }
  while (removes_any(1)) {
  }
}

}  // namespace netlap
