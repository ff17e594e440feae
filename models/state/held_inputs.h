#pragma once

#include <map>
#include <memory>
#include <string>

#include "models/state/stored.h"

namespace netlap {

/// Device memory at which plans read a held input or write a carried output. All plans that store
/// one input in one type share it, so going from one of them to another copies nothing.
struct Slot {
  TensorType storage;
  Memory memory;
  int64_t version = 0;  ///< of the value in it; 0 for none
};

/// The values that a Model keeps on the device from call to call.
class HeldInputs {
 public:
  struct Held {
    Stored value;
    int64_t version = 0;
    std::shared_ptr<Slot> slot;  ///< where a step has put it, if one has
  };

  explicit HeldInputs(Copier& copier) : copier_(copier) {}

  const std::map<std::string, Held>& values() const { return values_; }
  /// For each carried input, the output that feeds it.
  const std::map<std::string, std::string>& carried() const { return carried_; }

  /// `value` is on the device, and does not change.
  void hold(const std::string& input, Stored value);
  /// A step has written a value of this type into the slot.
  void hold(const std::string& input, TensorType type, const std::shared_ptr<Slot>& slot);
  void carry(const std::string& output, const std::string& input) { carried_[input] = output; }
  void release(const std::string& input);
  void release();

  /// It lasts while a plan or a value uses it.
  std::shared_ptr<Slot> slot(const std::string& input, const TensorType& storage);
  /// Enqueues a copy of the input's value into the slot, unless it is there already.
  void place(const std::string& input, Slot& slot);

 private:
  Copier& copier_;
  std::map<std::string, Held> values_;
  std::map<std::string, std::string> carried_;
  std::multimap<std::string, std::weak_ptr<Slot>> slots_;
  int64_t versions_ = 0;
};

}  // namespace netlap
