#include "runtime/base/work_ahead.h"

#include <chrono>

#include "runtime/base/stopwatch.h"
#include "runtime/base/thread_pool.h"

namespace netlap {
namespace {

thread_local double waited = 0;

}  // namespace

WorkAhead::WorkAhead(std::vector<Job> jobs) {
  for (Job& job : jobs) {
    if (results_.contains(job.key)) continue;
    results_[job.key] = tasks_.emplace_back(std::move(job.work)).get_future();
  }
  if (tasks_.size() < 2) return;
  thread_ = std::jthread([this] {
    parallel_for(thread_count() - 1, 1, [this](int64_t /*begin*/, int64_t /*end*/) {
      while (run_next()) {
      }
    });
  });
}

WorkAhead::~WorkAhead() { next_ = tasks_.size(); }

std::optional<std::string> WorkAhead::result(const std::string& key) {
  const auto found = results_.find(key);
  if (found == results_.end()) return std::nullopt;
  const Stopwatch watch;
  while (found->second.wait_for(std::chrono::seconds(0)) != std::future_status::ready &&
         run_next()) {
  }
  found->second.wait();
  waited += watch.seconds();
  return found->second.get();
}

double WorkAhead::seconds_waited() { return waited; }

bool WorkAhead::run_next() {
  const size_t index = next_++;
  if (index < tasks_.size()) tasks_[index]();
  return index < tasks_.size();
}

}  // namespace netlap
