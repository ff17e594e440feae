#pragma once

#include <cstdint>
#include <functional>

namespace netlap {

/// Sets the size of the process's pool, the calling thread included. 0 means one a usable core.
void set_thread_count(int threads);
int thread_count();

/// Calls `body(begin, end)` on disjoint ranges that cover [0, count), each at least `grain` long
/// but for the last, and returns when all are done. The first exception is passed on. A call made
/// while the pool is busy runs on the calling thread.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

}  // namespace netlap
