#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "models/data/batch_order.h"
#include "models/data/unreadable.h"
#include "runtime/execute/device.h"

namespace netlap {

/// A row that only fills the batch up, or whose sample is unreadable, repeats another at weight
/// zero.
struct Batch {
  NamedTensors tensors;
  int64_t samples = 0;  ///< without those rows; if there are none, the tensors mean nothing
  std::vector<UnreadableSample> unreadable;
};

/// An endless run of batches. Worker threads decode the next ones into pinned memory while the
/// caller computes with this one.
class Loader {
 public:
  /// `first` is the position to start at. The device must outlive the loader.
  Loader(BatchOrder order, Device& device, int workers, int64_t first = 0);

  /// Waits for the next batch, which is valid until the next call.
  const Batch& next();

  /// Names the samples of the batch that `next` returned last, for a message.
  std::string describe_last() const;

 private:
  struct Slot {
    BatchRecipe recipe;
    Batch batch;
    std::map<std::string, Tensor> storage;  ///< pinned; grows to the largest batch
    std::vector<std::string> failures;      ///< by row, why its sample is unreadable, or empty
    int64_t rows_left = 0;
    std::exception_ptr error;
  };

  struct Job {
    Slot* slot = nullptr;
    int64_t begin = 0;
    int64_t end = 0;
  };

  Slot& slot_at(int64_t position) { return slots_[position % std::ssize(slots_)]; }
  void request(int64_t position);
  void work(const std::stop_token& stop);
  void read_row(Slot& slot, int64_t row) const;
  /// Fills the rows that have no sample of their own.
  void complete(Slot& slot) const;

  BatchOrder order_;
  Device& device_;
  int64_t next_;
  int64_t requested_;
  std::array<Slot, 3> slots_;
  std::mutex mutex_;
  std::condition_variable_any has_job_;
  std::condition_variable slot_full_;
  std::deque<Job> jobs_;
  std::vector<std::jthread> workers_;  ///< last, so that they end before the rest goes
};

}  // namespace netlap
