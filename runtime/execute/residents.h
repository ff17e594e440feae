#pragma once

#include <map>
#include <memory>
#include <string>

#include "runtime/execute/device.h"
#include "runtime/execute/program.h"

namespace netlap {

/// The device memory that the plans of one model share: its constants and its variables.
class Residents {
 public:
  explicit Residents(Device& device) : device_(device) {}

  Device& device() const { return device_; }

  /// The memory of a constant or variable buffer, uploaded if this is its first use.
  /// A constant lasts while some caller holds it; a variable as long as this object.
  Memory acquire(const Buffer& buffer);

  /// Waits for the device. Throws if no program has the variable and none was written.
  Tensor read(const std::string& variable) const;
  /// Sets a variable, which then keeps this value whatever a later program's initial value is.
  void write(const std::string& variable, const Tensor& value);

 private:
  struct Variable {
    TensorType type;
    Memory memory;
  };

  Device& device_;
  std::map<std::string, std::weak_ptr<std::byte>> constants_;
  std::map<std::string, Variable> variables_;
};

}  // namespace netlap
