#include "models/data/loader.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "models/data/array_dataset.h"
#include "models/data/default_workers.h"
#include "models/data/jpeg_lane.h"
#include "models/data/uploader.h"
#include "ops/launch/backend.h"
#include "runtime/base/notice.h"
#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"
#include "runtime/tensor/scalar_math.h"

namespace netlap {
namespace {

/// The caller's batch, and two that are being prepared.
constexpr size_t kSlots = 3;
/// nvJPEG takes several steps' time for its share of a batch, so it must start on that earlier.
constexpr size_t kSlotsWithLanes = 8;

BatchRow row_in(const BatchRecipe& recipe, int64_t row) {
  const int64_t index = recipe.samples[row];
  if (!recipe.variation) return {row, index};
  return {row, index, scalar::scramble(*recipe.variation + index)};
}

}  // namespace

Loader::Loader(BatchOrder order, Device& device, int workers, int64_t first)
    : order_(std::move(order)), device_(device), next_(first), requested_(first), slots_(kSlots) {
  start_workers(workers);
}

Loader::Loader(BatchOrder order, Backend& backend, const LoaderOptions& options, int64_t first)
    : order_(std::move(order)),
      device_(backend.device()),
      next_(first),
      requested_(first),
      decoding_(options.decoding) {
  const auto* files = dynamic_cast<const ImageFiles*>(&order_.data());
  const bool may_share =
      files != nullptr && decoding_ == JpegDecoding::Shared && backend.target().is_gpu;
  // The memory for more slots must not be what makes the CPU do all the work.
  const bool has_room =
      may_share && Uploader::bytes_for(order_.largest_types(), files, kSlotsWithLanes) <
                       device_.free_bytes() / 4;
  slots_.resize(has_room ? kSlotsWithLanes : kSlots);
  uploader_ = Uploader::open(backend, order_.largest_types(), files, slots_.size());
  if (uploader_) staged_files_ = files;
  if (files != nullptr && !uploader_ && decoding_ == JpegDecoding::Gpu) {
    fail("--decode gpu needs a GPU with memory to spare, but the device is {}",
         device_.info().name);
  }
  if (staged_files_ != nullptr && decoding_ != JpegDecoding::Cpu) open_lanes(backend);
  if (lanes_.empty()) decoding_ = JpegDecoding::Cpu;
  start_workers(options.workers);
}

Loader::~Loader() = default;

bool Loader::is_staged(const std::string& name) const {
  return staged_files_ != nullptr && name == staged_files_->input_name();
}

void Loader::open_lanes(Backend& backend) {
  const auto open = [&](JpegHardware hardware) {
    lanes_.push_back(
        std::make_unique<JpegLane>(*staged_files_, backend.open_side_queue(), hardware));
  };
  try {
    // While the device decodes for one, the other reads files.
    open(JpegHardware::Multiprocessors);
    open(JpegHardware::Multiprocessors);
    open(JpegHardware::Engines);
  } catch (const DeviceError& error) {
    // Most cards have no engines, and a container needs the driver's video libraries for them.
    if (lanes_.empty() && decoding_ == JpegDecoding::Gpu) throw;
    if (lanes_.empty()) notice(fmt::format("the CPU decodes all images: {}", error.what()));
  }
  schedule_ = LaneSchedule(lanes_.size());
}

void Loader::start_workers(int count) {
  cpu_workers_ = count > 0 ? count : default_workers(device_.info().kind);
  const auto start = [this](std::optional<size_t> lane) {
    workers_.emplace_back([this, lane](const std::stop_token& stop) { work(stop, lane); });
  };
  for (size_t lane = 0; lane < lanes_.size(); ++lane) start(lane);
  for (int i = 0; i < cpu_workers_; ++i) start(std::nullopt);
}

const Batch& Loader::next() {
  while (requested_ < next_ + std::ssize(slots_)) request(requested_++);
  std::unique_lock lock(mutex_);
  Slot& slot = slot_at(next_++);
  is_behind_ = !slot_at(next_).ready;
  if (decoding_ == JpegDecoding::Shared && slot.rows_in_lanes > 0 &&
      slot.rows_in_lanes == slot.rows_left)
    schedule_.note_late(next_);
  has_job_.notify_all();
  slot_ready_.wait(lock, [&] { return slot.ready; });
  if (slot.error) std::rethrow_exception(slot.error);
  return slot.batch;
}

std::string Loader::describe_last() const {
  constexpr size_t kMostNamed = 4;
  const std::span<const int64_t> samples = slots_[(next_ - 1) % std::ssize(slots_)].recipe.samples;
  std::string names = join(samples.first(std::min(samples.size(), kMostNamed)), ", ",
                           [&](int64_t index) { return order_.data().name_of(index); });
  if (samples.size() > kMostNamed)
    names += fmt::format(" and {} more", samples.size() - kMostNamed);
  return names;
}

void Loader::request(int64_t position) {
  // The driver sends this much ordinary memory along with its commands. From pinned memory, the
  // step's copy would wait for a copy engine, behind the next batch's upload.
  constexpr int64_t kSentInline = 64 << 10;
  Slot& slot = slot_at(position);
  slot.recipe = order_.at(position);
  slot.batch = {};
  slot.failures.assign(slot.recipe.samples.size(), "");
  for (const auto& [name, type] : slot.recipe.types) {
    if (is_staged(name)) {
      slot.batch.tensors[name] = uploader_->place_for(index_of(slot), name, type);
      continue;
    }
    Tensor& storage = slot.storage[name];
    if (!storage || storage.bytes() < type.bytes()) {
      const bool pinned = !uploader_ || type.bytes() > kSentInline;
      storage = pinned ? Tensor(type, device_.allocate_pinned(type.bytes())) : Tensor(type);
    }
    slot.batch.tensors[name] = Tensor(type, storage.memory());
  }
  const std::scoped_lock lock(mutex_);
  slot.position = position;
  slot.error = nullptr;
  slot.rows_left = std::ssize(slot.recipe.samples);
  slot.ready = slot.rows_left == 0;
  for (int64_t row = slot.rows_left - 1; row >= 0; --row) slot.open_rows.push_back(row);
}

Loader::Job Loader::take_rows(Slot& slot, std::vector<int64_t>& rows, int64_t count) {
  count = std::min(count, std::ssize(rows));
  Job job{&slot, {rows.rbegin(), rows.rbegin() + count}};
  rows.resize(rows.size() - count);
  return job;
}

Loader::Job Loader::take_cpu_job() {
  // Images differ in the time that they take, so they are dealt a few at a time.
  constexpr int64_t kImagesAtOnce = 4;
  Slot* oldest = nullptr;
  for (Slot& slot : slots_) {
    const bool has_rows =
        !slot.cpu_rows.empty() || (decoding_ != JpegDecoding::Gpu && !slot.open_rows.empty());
    if (has_rows && (oldest == nullptr || slot.position < oldest->position)) oldest = &slot;
  }
  if (oldest == nullptr) return {};
  int64_t count = ceil_div(std::ssize(oldest->recipe.samples), cpu_workers_);
  if (staged_files_ != nullptr) count = std::min(count, kImagesAtOnce);
  return take_rows(*oldest, oldest->cpu_rows.empty() ? oldest->open_rows : oldest->cpu_rows, count);
}

Loader::Job Loader::take_lane_job(size_t index) {
  const JpegLane& lane = *lanes_[index];
  // Beside the CPU, a lane takes from the batch that is needed last, so that nobody waits for it.
  const bool shares = decoding_ == JpegDecoding::Shared;
  if (schedule_.is_resting(index, next_) || (shares && !lane.has_own_engines() && !is_behind_))
    return {};
  Slot* best = nullptr;
  for (Slot& slot : slots_) {
    if (slot.open_rows.empty() || (shares && slot.position < next_ - 1 + std::ssize(slots_) / 2))
      continue;
    if (best == nullptr || (slot.position > best->position) == shares) best = &slot;
  }
  if (best == nullptr) return {};
  Job job = take_rows(*best, best->open_rows, lane.rows_at_once());
  best->rows_in_lanes += std::ssize(job.rows);
  return job;
}

void Loader::work(const std::stop_token& stop, std::optional<size_t> lane) {
  std::unique_lock lock(mutex_);
  Job job;
  const auto find_job = [&] {
    job = lane ? take_lane_job(*lane) : take_cpu_job();
    return job.slot != nullptr;
  };
  const auto unlocked = [&](const auto& action) {
    lock.unlock();
    std::exception_ptr error;
    try {
      action();
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    if (error) job.slot->error = error;
  };
  while (has_job_.wait(lock, stop, find_job) && !stop.stop_requested()) {
    Slot& slot = *job.slot;
    std::vector<int64_t> left;
    const Stopwatch watch;
    unlocked([&] { left = run(job, lane ? lanes_[*lane].get() : nullptr); });
    const int64_t done = std::ssize(job.rows) - std::ssize(left);
    if (lane) {
      schedule_.note_job(*lane, done, watch.seconds(), next_);
      slot.batch.decoded_on_gpu += done;
      slot.rows_in_lanes -= std::ssize(job.rows);
    }
    slot.cpu_rows.insert(slot.cpu_rows.end(), left.begin(), left.end());
    if (!left.empty()) has_job_.notify_all();
    slot.rows_left -= done;
    if (slot.rows_left > 0) continue;
    if (!slot.error) unlocked([&] { complete(slot); });
    slot.ready = true;
    slot_ready_.notify_one();
  }
}

std::vector<int64_t> Loader::run(const Job& job, JpegLane* lane) const {
  Slot& slot = *job.slot;
  std::vector<BatchRow> rows;
  rows.reserve(job.rows.size());
  for (const int64_t row : job.rows) rows.push_back(row_in(slot.recipe, row));
  if (lane == nullptr) {
    for (const BatchRow& row : rows) read_row(slot, row);
    return {};
  }
  for (const BatchRow& row : rows) store(slot, row.row, staged_files_->labels(row.index));
  return lane->decode(rows, slot.batch.tensors.at(staged_files_->input_name()));
}

void Loader::read_row(Slot& slot, const BatchRow& row) const {
  NamedTensors sample;
  try {
    if (staged_files_ != nullptr) {
      uploader_->images(index_of(slot))->decode(row);
      sample = staged_files_->labels(row.index);
    } else {
      sample = order_.data().sample(row.index, row.variation);
    }
  } catch (const InputError& error) {
    slot.failures[row.row] = error.what();
    return;
  }
  store(slot, row.row, std::move(sample));
}

void Loader::store(const Slot& slot, int64_t row, NamedTensors sample) const {
  if (slot.batch.tensors.contains(kSampleWeight) && !sample.contains(kSampleWeight)) {
    sample[kSampleWeight] = Tensor::full({DType::F32, {}}, 1);
  }
  for (const auto& [name, tensor] : slot.batch.tensors) {
    if (is_staged(name)) continue;
    const Tensor place = row_of(tensor, row);
    const Tensor value = sample.at(name).cast(place.dtype()).reshaped(place.shape());
    std::memcpy(place.data(), value.data(), place.bytes());
  }
}

void Loader::complete(Slot& slot) const {
  Batch& batch = slot.batch;
  std::vector<int64_t> read;
  for (int64_t row = 0; row < std::ssize(slot.failures); ++row) {
    if (slot.failures[row].empty()) {
      read.push_back(row);
    } else {
      batch.unreadable.push_back(
          {order_.data().name_of(slot.recipe.samples[row]), slot.failures[row]});
    }
  }
  batch.samples = std::ssize(read);
  if (batch.samples == 0) return;
  const int64_t rows = slot.recipe.types.begin()->second.shape[0];
  std::vector<Uploader::Repeat> repeats;
  for (int64_t row = 0; row < rows; ++row) {
    if (!std::ranges::binary_search(read, row)) repeats.push_back({row, read[row % batch.samples]});
  }
  // Weights cost one more plan, whereas a shorter batch would need one for each size.
  if (!repeats.empty())
    batch.tensors.try_emplace(kSampleWeight, Tensor::full({DType::F32, {rows}}, 1));
  for (const auto& [name, tensor] : batch.tensors) {
    if (is_staged(name)) continue;
    for (const Uploader::Repeat& repeat : repeats) {
      const Tensor place = row_of(tensor, repeat.row);
      std::memcpy(place.data(), row_of(tensor, repeat.source).data(), place.bytes());
      if (name == kSampleWeight) std::memset(place.data(), 0, place.bytes());
    }
  }
  if (uploader_) uploader_->upload(index_of(slot), batch.tensors, repeats);
}

}  // namespace netlap
