#include "models/data/batch_order.h"

#include <numeric>
#include <utility>

#include "runtime/tensor/scalar_math.h"

namespace netlap {
namespace {

uint64_t epoch_key(uint64_t seed, int64_t epoch) {
  return scalar::scramble(scalar::scramble(seed + 1) + epoch);
}

/// Fisher and Yates's shuffle. That of the standard library differs from one library to the next.
void shuffle(std::vector<int64_t>& items, uint64_t key) {
  for (size_t left = items.size(); left > 1; --left) {
    std::swap(items[left - 1], items[scalar::scramble(key - left) % left]);
  }
}

}  // namespace

BatchOrder::BatchOrder(std::shared_ptr<const Dataset> data, Batching batching)
    : data_(std::move(data)), batching_(batching), global_size_(batching.size * batching.ranks) {
  if (!batching_.fixed_size) global_size_ = std::min(global_size_, data_->size());
  batching_.size = ceil_div(global_size_, batching_.ranks);
  // With buckets, a short batch for each would double the number of plans.
  fills_up_ =
      data_->bucket_count() > 1 || (batching_.fixed_size && data_->size() % global_size_ != 0);
  deal(0);
  batches_an_epoch_ = std::ssize(batches_);
}

void BatchOrder::deal(int64_t epoch) {
  std::vector<int64_t> order(data_->size());
  std::iota(order.begin(), order.end(), 0);
  // One batch of everything keeps its order, on which a model's constant mask may depend.
  if (batching_.shuffle && data_->size() > global_size_) {
    shuffle(order, epoch_key(batching_.seed, epoch));
  }
  epoch_ = epoch;
  batches_.clear();
  std::vector<std::vector<int64_t>> open(data_->bucket_count());
  for (const int64_t index : order) {
    std::vector<int64_t>& batch = open[data_->bucket_of(index)];
    batch.push_back(index);
    if (std::ssize(batch) == global_size_) batches_.push_back(std::exchange(batch, {}));
  }
  for (std::vector<int64_t>& batch : open) {
    if (!batch.empty()) batches_.push_back(std::move(batch));
  }
}

BatchTypes BatchOrder::types_for(int bucket, int64_t samples) const {
  BatchTypes types = data_->sample_types(bucket);
  if (fills_up_) types[kSampleWeight] = {DType::F32, {}};
  for (auto& [name, type] : types) {
    type.shape.insert(type.shape.begin(), fills_up_ ? batching_.size : samples);
  }
  return types;
}

BatchTypes BatchOrder::largest_types() const { return types_for(0, batching_.size); }

BatchRecipe BatchOrder::at(int64_t position) {
  const int64_t epoch = position / batches_an_epoch_;
  if (epoch != epoch_) deal(epoch);
  const std::vector<int64_t>& global = batches_[position % batches_an_epoch_];
  std::vector<int64_t> samples;
  for (int64_t i = batching_.rank; i < std::ssize(global); i += batching_.ranks) {
    samples.push_back(global[i]);
  }
  return {types_for(data_->bucket_of(global[0]), std::ssize(samples)), samples,
          batching_.augment ? std::optional(epoch_key(batching_.seed, epoch)) : std::nullopt};
}

}  // namespace netlap
