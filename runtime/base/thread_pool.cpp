#include "runtime/base/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/base/notice.h"
#include "runtime/base/text.h"
#include "runtime/tensor/shape.h"

namespace netlap {
namespace {

struct Job {
  const std::function<void(int64_t, int64_t)>* body = nullptr;
  int64_t count = 0;
  int64_t chunk = 1;
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> done = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;

  void work() {
    for (int64_t begin = next.fetch_add(chunk); begin < count; begin = next.fetch_add(chunk)) {
      const int64_t end = std::min(begin + chunk, count);
      try {
        (*body)(begin, end);
      } catch (...) {
        if (!failed.test_and_set()) failure = std::current_exception();
      }
      done += end - begin;
    }
  }
};

class Pool {
 public:
  explicit Pool(int threads) {
    try {
      for (int i = 1; i < threads; ++i) workers_.emplace_back([this] { serve(); });
    } catch (const std::system_error& error) {
      notice(fmt::format("only {} of {} threads could be started: {}", workers_.size() + 1, threads,
                         error.what()));
    }
  }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { publish(nullptr); }

  void run(const std::shared_ptr<Job>& job) {
    publish(job);
    job->work();
    while (job->done < job->count) std::this_thread::yield();
  }

 private:
  void publish(std::shared_ptr<Job> job) {
    {
      const std::scoped_lock lock(mutex_);
      job_ = std::move(job);
    }
    ++generation_;
    generation_.notify_all();
  }

  // The ops of one step follow each other within microseconds, sooner than a sleeper wakes.
  void await_change(int seen) const {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
    while (generation_ == seen && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::yield();
    }
    generation_.wait(seen);
  }

  void serve() {
    for (int seen = 0;;) {
      await_change(seen);
      seen = generation_;
      std::unique_lock lock(mutex_);
      const std::shared_ptr<Job> job = job_;
      lock.unlock();
      if (!job) return;
      job->work();
    }
  }

  std::mutex mutex_;
  std::shared_ptr<Job> job_;
  std::atomic<int> generation_ = 0;
  std::vector<std::jthread> workers_;
};

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

struct Shared {
  std::atomic<int> threads = usable_cores();
  std::atomic_flag busy;
  int pool_threads = 0;
  std::unique_ptr<Pool> pool;
};

Shared& shared() {
  static Shared instance;
  return instance;
}

}  // namespace

void set_thread_count(int threads) { shared().threads = threads > 0 ? threads : usable_cores(); }

int thread_count() { return shared().threads; }

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  if (count <= 0) return;
  Shared& state = shared();
  const int threads = state.threads;
  if (threads == 1 || count <= grain || state.busy.test_and_set()) {
    body(0, count);
    return;
  }
  if (std::exchange(state.pool_threads, threads) != threads) {
    state.pool = std::make_unique<Pool>(threads);
  }
  const auto job = std::make_shared<Job>();
  job->body = &body;
  job->count = count;
  job->chunk = std::max(grain, ceil_div(count, int64_t{4} * threads));
  state.pool->run(job);
  state.busy.clear();
  if (job->failure) std::rethrow_exception(job->failure);
}

}  // namespace netlap
