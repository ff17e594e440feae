#include "models/data/unreadable.h"

#include <algorithm>

#include "runtime/base/text.h"

namespace netlap {

void expect_few_unreadable(int64_t count, int64_t samples, std::optional<int64_t> most,
                           const std::string& last_reason) {
  const int64_t few = std::max(samples / 100, std::clamp<int64_t>(samples / 4, 1, 10));
  const int64_t limit = std::min(most.value_or(few), samples - 1);
  if (count <= limit) return;
  fail(
      "{}; that makes {} of {} samples unreadable, and at most {} may be skipped "
      "(--max-unreadable)",
      last_reason, count, samples, limit);
}

}  // namespace netlap
