#include "runtime/execute/residents.h"

#include <bit>

#include "runtime/base/text.h"
#include "runtime/tensor/constant_memo.h"

namespace netlap {
namespace {

void expect_type(const std::string& name, const TensorType& held, const TensorType& given) {
  if (held == given) return;
  fail("variable \"{}\" is {}, but {} was given", name, to_string(held), to_string(given));
}

}  // namespace

Memory Residents::acquire(const Buffer& buffer) {
  if (buffer.kind == Buffer::Kind::Variable) {
    if (buffer.name.empty()) return buffer.data.memory();
    if (!variables_.contains(buffer.name)) write(buffer.name, buffer.data);
    const Variable& variable = variables_.at(buffer.name);
    expect_type(buffer.name, variable.type, buffer.data.type());
    return variable.memory;
  }
  // Sweeping at powers of two keeps the cost of a plan with many constants near linear.
  if (std::has_single_bit(constants_.size())) {
    std::erase_if(constants_, [](const auto& entry) { return entry.second.expired(); });
  }
  const std::string content = ConstantMemo::digest(buffer.data);
  std::weak_ptr<std::byte>& known = constants_[content];
  Memory memory = known.lock();
  if (memory) return memory;
  const auto address = reinterpret_cast<uintptr_t>(buffer.data.data());
  if (device_.info().kind == DeviceKind::Cpu && address % kBufferAlignment == 0) {
    memory = buffer.data.memory();
  } else {
    memory = device_.allocate(buffer.bytes);
    device_.copy(memory.get(), buffer.data.data(), buffer.bytes);
  }
  known = memory;
  return memory;
}

Tensor Residents::read(const std::string& variable) const {
  const auto found = variables_.find(variable);
  if (found == variables_.end()) fail("there is no variable \"{}\"", variable);
  Tensor value(found->second.type);
  device_.copy(value.data(), found->second.memory.get(), value.bytes());
  device_.synchronize();
  return value;
}

void Residents::write(const std::string& variable, const Tensor& value) {
  auto found = variables_.find(variable);
  if (found == variables_.end()) {
    found =
        variables_.emplace(variable, Variable{value.type(), device_.allocate(value.bytes())}).first;
  }
  expect_type(variable, found->second.type, value.type());
  device_.copy(found->second.memory.get(), value.data(), value.bytes());
}

}  // namespace netlap
