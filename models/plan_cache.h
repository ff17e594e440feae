#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <memory>

#include "runtime/execute/executable.h"

namespace netlap {

/// A least-recently-used cache of compiled plans that share one arena. `Plan` says which inputs a
/// plan is for, and has a member `std::shared_ptr<Executable> executable`.
template <class Plan>
class PlanCache {
 public:
  /// A plan that outgrows the arena gets a new one. If the old arena is larger than
  /// `small_arena_bytes`, all earlier plans are evicted to free it: otherwise a series of growing
  /// inputs would keep one arena alive for each size.
  PlanCache(size_t capacity, int64_t small_arena_bytes)
      : capacity_(capacity), small_arena_bytes_(small_arena_bytes) {}

  /// Calls `matches` on each plan, the most recently used first, and returns the first for which it
  /// is true; null if there is none. The pointer is valid until the next `add`.
  template <class Matches>
  const Plan* find(Matches matches) {
    const auto found = std::ranges::find_if(plans_, matches);
    if (found == plans_.end()) return nullptr;
    plans_.splice(plans_.begin(), plans_, found);
    return &plans_.front();
  }

  /// Stores `plan`, with `program` loaded as its executable.
  const Plan& add(Plan plan, Program program, Residents& residents) {
    if (program.arena_bytes > arena_.bytes && arena_.bytes > small_arena_bytes_) {
      plans_.clear();
      arena_ = {};
    }
    plan.executable = std::make_shared<Executable>(std::move(program), residents, arena_);
    arena_ = plan.executable->arena();
    plans_.push_front(std::move(plan));
    if (plans_.size() > capacity_) plans_.pop_back();
    return plans_.front();
  }

  const Arena& arena() const { return arena_; }

 private:
  size_t capacity_;
  int64_t small_arena_bytes_;
  Arena arena_;
  std::list<Plan> plans_;  ///< the most recently used first
};

}  // namespace netlap
