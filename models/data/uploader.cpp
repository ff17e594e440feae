#include "models/data/uploader.h"

#include "models/data/array_dataset.h"
#include "ops/launch/backend.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap {

namespace {

BatchTypes worth_uploading(BatchTypes types, const ImageFiles* files) {
  // Less takes under 50 us at the start of the step, which is no more than waking a thread.
  constexpr int64_t kWorthUploading = 1 << 20;
  std::erase_if(types, [&](const auto& entry) {
    return (files == nullptr || entry.first != files->input_name()) &&
           entry.second.bytes() < kWorthUploading;
  });
  return types;
}

int64_t rows_of(const BatchTypes& types) { return types.begin()->second.shape[0]; }

}  // namespace

int64_t Uploader::bytes_for(const BatchTypes& largest, const ImageFiles* files, size_t slots) {
  int64_t bytes = files != nullptr ? StagedImages::bytes_for(*files, rows_of(largest)) : 0;
  for (const auto& [name, type] : worth_uploading(largest, files))
    bytes += static_cast<int64_t>(slots) * type.bytes();
  return bytes;
}

std::unique_ptr<Uploader> Uploader::open(Backend& backend, const BatchTypes& largest,
                                         const ImageFiles* files, size_t slots) {
  const BatchTypes types = worth_uploading(largest, files);
  if (types.empty()) return nullptr;
  auto uploader = std::make_unique<Uploader>();
  if (files != nullptr) uploader->image_input_ = files->input_name();
  uploader->queue_ = backend.open_side_queue();
  if (!uploader->queue_) return nullptr;

  const int64_t rows = rows_of(types);
  const int64_t bytes = bytes_for(largest, files, slots);
  // Plans for other batches may still have to be tuned.
  if (const int64_t free = backend.device().free_bytes(); bytes > free / 2) {
    notice(fmt::format(
        "batches are prepared on the CPU, since the device has {} free and they need {}",
        format_bytes(free), format_bytes(bytes)));
    return nullptr;
  }
  uploader->scratch_ = uploader->queue_->allocate(bytes_for(largest, files, 0));
  uploader->slots_.resize(slots);
  for (Slot& slot : uploader->slots_) {
    for (const auto& [name, type] : types) {
      slot.tensors[name] = Tensor(type, uploader->queue_->allocate(type.bytes()));
    }
    if (files == nullptr) continue;
    slot.images = std::make_unique<StagedImages>(*files, backend.device(), rows);
  }
  return uploader;
}

Tensor Uploader::place_for(size_t slot, const std::string& name, const TensorType& type) const {
  const NamedTensors& places = slots_[slot].tensors;
  const auto found = places.find(name);
  if (found == places.end() || found->second.bytes() < type.bytes()) return {};
  return {type, found->second.memory()};
}

void Uploader::upload(size_t slot, NamedTensors& tensors, std::span<const Repeat> repeats) {
  const std::scoped_lock lock(mutex_);
  for (auto& [name, tensor] : tensors) {
    if (name == image_input_) {
      images(slot)->upload(*queue_, scratch_.get(), tensor);
      for (const Repeat& repeat : repeats) {
        const Tensor place = row_of(tensor, repeat.row);
        queue_->copy(place.data(), row_of(tensor, repeat.source).data(), place.bytes());
      }
    } else if (const Tensor place = place_for(slot, name, tensor.type())) {
      queue_->copy(place.data(), tensor.data(), tensor.bytes());
      tensor = place;
    }
  }
  queue_->synchronize();
}

}  // namespace netlap
