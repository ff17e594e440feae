#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "models/data/batch_order.h"
#include "models/data/lane_schedule.h"
#include "models/data/loader_options.h"
#include "models/data/unreadable.h"
#include "runtime/execute/device.h"

namespace netlap {

class Backend;
class ImageFiles;
class JpegLane;
class Uploader;
struct BatchRow;

/// A row that only fills the batch up, or whose sample is unreadable, repeats another at weight
/// zero.
struct Batch {
  NamedTensors tensors;
  int64_t samples = 0;  ///< without those rows; if there are none, the tensors mean nothing
  std::vector<UnreadableSample> unreadable;
  int64_t decoded_on_gpu = 0;  ///< of its samples
};

/// An endless run of batches. Worker threads prepare the next ones while the caller computes with
/// this one.
class Loader {
 public:
  /// The tensors lie in pinned host memory. `workers` may be 0, as in LoaderOptions. `first` is the
  /// position to start at. The device must outlive the loader.
  Loader(BatchOrder order, Device& device, int workers, int64_t first = 0);
  /// The same, but on a GPU images and other large tensors lie in the device's memory, where they
  /// are uploaded, decoded and resampled beside the caller's work.
  Loader(BatchOrder order, Backend& backend, const LoaderOptions& options, int64_t first = 0);
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader();

  /// Waits for the next batch, which is valid until the next call. By then the device must have
  /// finished reading it.
  const Batch& next();

  /// Names the samples of the batch that `next` returned last, for a message.
  std::string describe_last() const;

 private:
  struct Slot {
    BatchRecipe recipe;
    Batch batch;
    std::map<std::string, Tensor> storage;  ///< in host memory; grows to the largest batch
    std::vector<std::string> failures;      ///< by row, why its sample is unreadable, or empty

    // These are shared under the mutex.
    int64_t position = 0;
    std::vector<int64_t> open_rows;  ///< that no thread has taken
    std::vector<int64_t> cpu_rows;   ///< that a lane took, and left for the CPU
    int64_t rows_left = 0;
    int64_t rows_in_lanes = 0;
    bool ready = false;
    std::exception_ptr error;
  };

  struct Job {
    Slot* slot = nullptr;
    std::vector<int64_t> rows;
  };

  Slot& slot_at(int64_t position) { return slots_[position % std::ssize(slots_)]; }
  size_t index_of(const Slot& slot) const { return &slot - slots_.data(); }
  bool is_staged(const std::string& name) const;
  void open_lanes(Backend& backend);
  void start_workers(int count);
  void request(int64_t position);
  /// The last `count` of the rows, or all.
  static Job take_rows(Slot& slot, std::vector<int64_t>& rows, int64_t count);
  /// From the oldest batch that has rows for the CPU.
  Job take_cpu_job();
  Job take_lane_job(size_t lane);
  /// Without a lane, it decodes on the CPU.
  void work(const std::stop_token& stop, std::optional<size_t> lane);
  /// Returns the rows that are left for the CPU.
  std::vector<int64_t> run(const Job& job, JpegLane* lane) const;
  void read_row(Slot& slot, const BatchRow& row) const;
  void store(const Slot& slot, int64_t row, NamedTensors sample) const;
  /// Fills the rows that have no sample of their own, and uploads.
  void complete(Slot& slot) const;

  BatchOrder order_;
  Device& device_;
  int64_t next_;
  int64_t requested_;
  int cpu_workers_ = 1;
  JpegDecoding decoding_ = JpegDecoding::Cpu;
  const ImageFiles* staged_files_ = nullptr;  ///< the data, if the device resamples its images
  std::vector<Slot> slots_;
  std::unique_ptr<Uploader> uploader_;
  std::vector<std::unique_ptr<JpegLane>> lanes_;
  std::mutex mutex_;
  bool is_behind_ = false;  ///< no batch was in reserve when the caller last took one
  LaneSchedule schedule_;
  std::condition_variable_any has_job_;
  std::condition_variable slot_ready_;
  std::vector<std::jthread> workers_;  ///< last, so that they end before the rest goes
};

}  // namespace netlap
