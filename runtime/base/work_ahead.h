#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace netlap {

/// Runs jobs in their order on the other cores, while the calling thread goes on.
class WorkAhead {
 public:
  struct Job {
    std::string key;
    std::function<std::string()> work;
  };

  /// Of jobs with the same key, only the first runs.
  explicit WorkAhead(std::vector<Job> jobs);
  /// Waits for the jobs that have started, and drops the others.
  ~WorkAhead();
  WorkAhead(const WorkAhead&) = delete;
  WorkAhead& operator=(const WorkAhead&) = delete;

  /// The job's result, or its exception. This thread runs jobs too until that is there. Nothing if
  /// no job has the key.
  std::optional<std::string> result(const std::string& key);

  /// That this thread has spent in `result` so far.
  static double seconds_waited();

 private:
  bool run_next();

  std::vector<std::packaged_task<std::string()>> tasks_;
  std::map<std::string, std::shared_future<std::string>> results_;
  std::atomic<size_t> next_ = 0;
  std::jthread thread_;
};

}  // namespace netlap
