#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

namespace netlap {

/// Levenshtein's: the fewest substitutions, deletions and insertions that turn one into the other.
template <class Sequence>
int64_t edit_distance(const Sequence& from, const Sequence& to) {
  std::vector<int64_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const auto& item : from) {
    int64_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const int64_t replaced = diagonal + (item == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace netlap
