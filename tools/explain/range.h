#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace netlap {

/// A size and the values that a sweep gives it.
struct Range {
  std::string name;
  std::vector<int64_t> values;  ///< ascending

  /// "NAME=FROM:TO", "NAME=FROM:TO:STEP", "NAME=FROM:TO:xFACTOR", which ends with TO itself, or
  /// "NAME=A,B,C". Throws an InputError that shows these forms.
  static Range parse(const std::string& text);

  /// The values grow by factors, so a plot should have logarithmic axes.
  bool is_geometric() const;
};

}  // namespace netlap
