#include "models/state/held_inputs.h"

namespace netlap {

void HeldInputs::hold(const std::string& input, Stored value) {
  values_[input] = {std::move(value), ++versions_};
}

void HeldInputs::hold(const std::string& input, TensorType type,
                      const std::shared_ptr<Slot>& slot) {
  slot->version = ++versions_;
  values_[input] = {{std::move(type), slot->storage, slot->memory}, slot->version, slot};
}

void HeldInputs::release(const std::string& input) {
  values_.erase(input);
  carried_.erase(input);
}

void HeldInputs::release() {
  values_.clear();
  carried_.clear();
}

std::shared_ptr<Slot> HeldInputs::slot(const std::string& input, const TensorType& storage) {
  for (auto [next, end] = slots_.equal_range(input); next != end;) {
    std::shared_ptr<Slot> known = next->second.lock();
    if (known && known->storage == storage) return known;
    next = known ? std::next(next) : slots_.erase(next);
  }
  auto added = std::make_shared<Slot>(Slot{storage, copier_.allocate(storage)});
  slots_.emplace(input, added);
  return added;
}

void HeldInputs::place(const std::string& input, Slot& slot) {
  const Held& held = values_.at(input);
  if (slot.version == held.version) return;
  copier_.copy(held.value, {held.value.type, slot.storage, slot.memory});
  slot.version = held.version;
}

}  // namespace netlap
