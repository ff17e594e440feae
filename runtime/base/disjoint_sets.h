#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace netlap {

/// Union-find over the numbers below `count`.
class DisjointSets {
 public:
  explicit DisjointSets(int64_t count) : parents_(count) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  /// The smallest member of the set.
  int64_t find(int64_t item) {
    while (parents_[item] != item) item = parents_[item] = parents_[parents_[item]];
    return item;
  }

  void unite(int64_t a, int64_t b) {
    a = find(a);
    b = find(b);
    parents_[std::max(a, b)] = std::min(a, b);
  }

 private:
  std::vector<int64_t> parents_;
};

}  // namespace netlap
