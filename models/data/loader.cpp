#include "models/data/loader.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "models/data/array_dataset.h"
#include "runtime/base/text.h"
#include "runtime/tensor/scalar_math.h"

namespace netlap {

Loader::Loader(BatchOrder order, Device& device, int workers, int64_t first)
    : order_(std::move(order)), device_(device), next_(first), requested_(first) {
  for (int i = 0; i < std::max(workers, 1); ++i) {
    workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }
}

const Batch& Loader::next() {
  while (requested_ < next_ + std::ssize(slots_)) request(requested_++);
  Slot& slot = slot_at(next_++);
  std::unique_lock lock(mutex_);
  slot_full_.wait(lock, [&] { return slot.rows_left == 0; });
  if (slot.error) std::rethrow_exception(slot.error);
  lock.unlock();
  complete(slot);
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
  Slot& slot = slot_at(position);
  slot.recipe = order_.at(position);
  slot.batch = {};
  slot.failures.assign(slot.recipe.samples.size(), "");
  slot.error = nullptr;
  for (const auto& [name, type] : slot.recipe.types) {
    Tensor& storage = slot.storage[name];
    if (!storage || storage.bytes() < type.bytes()) {
      storage = Tensor(type, device_.allocate_pinned(type.bytes()));
    }
    slot.batch.tensors[name] = Tensor(type, storage.memory());
  }
  const int64_t rows = std::ssize(slot.recipe.samples);
  const int64_t share = ceil_div(rows, std::ssize(workers_));
  const std::scoped_lock lock(mutex_);
  slot.rows_left = rows;
  for (int64_t row = 0; row < rows; row += share) {
    jobs_.push_back({&slot, row, std::min(row + share, rows)});
  }
  has_job_.notify_all();
}

void Loader::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (has_job_.wait(lock, stop, [&] { return !jobs_.empty(); }) && !stop.stop_requested()) {
    const Job job = jobs_.front();
    jobs_.pop_front();
    lock.unlock();
    std::exception_ptr error;
    try {
      for (int64_t row = job.begin; row < job.end; ++row) read_row(*job.slot, row);
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    if (error) job.slot->error = error;
    job.slot->rows_left -= job.end - job.begin;
    if (job.slot->rows_left == 0) slot_full_.notify_one();
  }
}

void Loader::read_row(Slot& slot, int64_t row) const {
  const int64_t index = slot.recipe.samples[row];
  std::optional<uint64_t> variation = slot.recipe.variation;
  if (variation) variation = scalar::scramble(*variation + index);
  NamedTensors sample;
  try {
    sample = order_.data().sample(index, variation);
  } catch (const InputError& error) {
    slot.failures[row] = error.what();
    return;
  }
  if (slot.batch.tensors.contains(kSampleWeight) && !sample.contains(kSampleWeight)) {
    sample[kSampleWeight] = Tensor::full({DType::F32, {}}, 1);
  }
  for (const auto& [name, tensor] : slot.batch.tensors) {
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
  const int64_t rows = slot.recipe.types.begin()->second.shape[0];
  if (batch.samples == rows || batch.samples == 0) return;
  // Weights cost one more plan, whereas a shorter batch would need one for each size.
  batch.tensors.try_emplace(kSampleWeight, Tensor::full({DType::F32, {rows}}, 1));
  for (int64_t row = 0; row < rows; ++row) {
    if (std::ranges::binary_search(read, row)) continue;
    for (const auto& [name, tensor] : batch.tensors) {
      const Tensor place = row_of(tensor, row);
      std::memcpy(place.data(), row_of(tensor, read[row % batch.samples]).data(), place.bytes());
      if (name == kSampleWeight) std::memset(place.data(), 0, place.bytes());
    }
  }
}

}  // namespace netlap
