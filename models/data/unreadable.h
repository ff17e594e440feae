#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace netlap {

/// A sample whose file is missing or damaged.
struct UnreadableSample {
  std::string name;    ///< see `Dataset::name_of`
  std::string reason;  ///< names the file too
};

/// A few such samples are common in a large data set, and are skipped. Many mean a wrong path or a
/// failing disk, and for those this throws an InputError. `most` overrides the default limit.
void expect_few_unreadable(int64_t count, int64_t samples, std::optional<int64_t> most,
                           const std::string& last_reason);

}  // namespace netlap
