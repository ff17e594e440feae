#include "runtime/execute/executable.h"

#include <algorithm>

#include "runtime/base/text.h"
#include "runtime/execute/memory_blame.h"

namespace netlap {
namespace {

Arena allocate_arena(const Program& program, Device& device) {
  // Asking for the free memory is slow, and a small arena fails as clearly without it.
  constexpr int64_t kWorthAsking = 64 << 20;
  if (program.arena_bytes > kWorthAsking) {
    if (const int64_t free = device.free_bytes(); program.arena_bytes > free) {
      fail_device<OutOfMemory>(
          "out of memory: the plan needs {} for activations and workspaces, but {} has {} free{}",
          format_bytes(program.arena_bytes), device.info().name, format_bytes(free),
          blame_for_memory(program));
    }
  }
  return {device.allocate(program.arena_bytes), program.arena_bytes};
}

/// A broadcast takes no memory, so a few bytes of a model could ask for weeks of work.
void expect_bounded_work(const Launch& launch) {
  constexpr int64_t kMostElements = int64_t{1} << 38;
  for (const Operand& input : launch.inputs) {
    if (input.view.count() <= kMostElements) continue;
    fail("{}: it reads {}, but the limit is 2^38 elements", launch.info.origin.label(),
         to_string(input.view.type()));
  }
}

/// A fused kernel cannot tell which of its ops met the fault, so all are named.
std::string suspects(const Origin& origin) {
  constexpr size_t kMostNamed = 8;
  const std::span<const Source> sources = origin.sources();
  if (sources.size() <= 1) return origin.label();
  const auto label = [](const Source& source) { return Origin(source).label(); };
  return join(sources.first(std::min(sources.size(), kMostNamed)), " or ", label) +
         (sources.size() > kMostNamed ? " or an op fused with them" : "");
}

}  // namespace

Executable::Executable(Program program, Residents& residents, Arena arena)
    : program_(std::move(program)), device_(&residents.device()), arena_(std::move(arena)) {
  if (!arena_.memory || arena_.bytes < program_.arena_bytes) {
    arena_ = allocate_arena(program_, *device_);
  }
  for (Buffer& buffer : program_.buffers) {
    buffers_.push_back(buffer.in_arena()
                           ? Memory(arena_.memory, arena_.memory.get() + buffer.offset)
                           : residents.acquire(buffer));
    buffer.data = {};
  }
  faults_ = device_->allocate_pinned(std::ssize(program_.launches) * int64_t{sizeof(Fault)});
  std::ranges::fill(faults(), Fault::None);
  for (const Launch& launch : program_.launches) {
    expect_bounded_work(launch);
    KernelArgs args{.fault = &faults()[launches_.size()]};
    for (const Operand& operand : launch.inputs) args.inputs.push_back(address(operand));
    for (const Operand& operand : launch.outputs) args.outputs.push_back(address(operand));
    if (launch.workspace >= 0) args.workspace = buffers_[launch.workspace].get();
    launch.kernel->prepare(args);
    launches_.push_back({launch.kernel.get(), args, launch.after, launch.info.origin.label()});
  }
  recording_ = device_->record(launches_);
}

std::byte* Executable::address(const Operand& operand) const {
  return buffers_[operand.buffer].get() + operand.view.offset * size_of(operand.view.dtype);
}

std::span<Fault> Executable::faults() const {
  return {reinterpret_cast<Fault*>(faults_.get()), program_.launches.size()};
}

void Executable::set_input(size_t index, const Tensor& value) {
  const Port& port = program_.inputs.at(index);
  if (value.type() != port.operand.view.type()) {
    fail("input \"{}\" must be {}, but is {}", port.name, to_string(port.operand.view.type()),
         to_string(value.type()));
  }
  device_->copy(address(port.operand), value.data(), value.bytes());
}

void Executable::finish() {
  device_->synchronize();
  const auto found = std::ranges::find_if(faults(), [](Fault f) { return f != Fault::None; });
  if (found == faults().end()) return;
  const Fault fault = *found;
  const Launch& launch = program_.launches[found - faults().begin()];
  const std::string label = suspects(launch.info.origin);
  std::ranges::fill(faults(), Fault::None);
  if (fault == Fault::DivisionByZero) fail("{}: integer division by zero", label);
  if (fault == Fault::HostKernelFailed) fail_device("{}: its CPU kernel failed", label);
  fail("{}: an index is out of range for {} ({})", label,
       to_string(launch.inputs.front().view.type()), launch.info.detail);
}

Tensor Executable::output(size_t index) const {
  const Operand& operand = program_.outputs.at(index).operand;
  Tensor value(operand.view.type());
  device_->copy(value.data(), address(operand), value.bytes());
  device_->synchronize();
  return value;
}

std::vector<Tensor> Executable::run(std::span<const Tensor> inputs) {
  if (inputs.size() != program_.inputs.size()) {
    fail("expected {} inputs, found {}", program_.inputs.size(), inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) set_input(i, inputs[i]);
  start();
  finish();
  std::vector<Tensor> outputs(program_.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = output(i);
  return outputs;
}

}  // namespace netlap
