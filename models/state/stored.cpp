#include "models/state/stored.h"

#include <algorithm>
#include <utility>

#include "graph/compiler.h"
#include "graph/ir/builder.h"
#include "runtime/execute/host_device.h"

namespace netlap {
namespace {

/// The corner that two storages share, as runs of bytes that are contiguous in both.
class Runs {
 public:
  Runs(const Stored& from, const Stored& to)
      : from_(View::row_major(from.storage)), to_(View::row_major(to.storage)) {
    outer_ = from.type.shape;
    bytes_ = size_of(from_.dtype);
    for (int64_t axis = from_.rank() - 1; axis >= 0; --axis) {
      const int64_t size = std::exchange(outer_[axis], 1);
      bytes_ *= size;
      if (size != from_.shape[axis] || size != to_.shape[axis]) break;
    }
  }

  int64_t count() const { return element_count(outer_); }
  int64_t bytes() const { return bytes_; }

  void copy(Device& device, const std::byte* from, std::byte* to) const {
    const int64_t each = size_of(from_.dtype);
    Shape index(outer_.size());
    do {
      device.copy(to + to_.distance(index) * each, from + from_.distance(index) * each, bytes_);
    } while (advance(index, outer_));
  }

 private:
  View from_;
  View to_;
  Shape outer_;
  int64_t bytes_;
};

/// Each copy is a call of the driver, so many short runs are rearranged on the host.
bool is_quicker_on_host(const Device& device, const Runs& runs) {
  constexpr int64_t kFewRuns = 32;
  constexpr int64_t kLongRunBytes = 16 << 10;
  return device.info().kind != DeviceKind::Cpu && runs.count() > kFewRuns &&
         runs.bytes() < kLongRunBytes;
}

}  // namespace

Device& Copier::device() const { return backend_->device(); }

Memory Copier::allocate(const TensorType& type) const {
  return device().allocate(std::max<int64_t>(type.bytes(), 1));
}

void Copier::copy(const Stored& from, const Stored& to) {
  if (from.type.count() == 0) return;
  if (from.storage.dtype != to.storage.dtype) {
    const Stored temporary = converted(from, to.storage.dtype);
    copy(temporary, to);
    device().synchronize();
    return;
  }
  if (from.type.shape == from.storage.shape && from.storage == to.storage) {
    device().copy(to.memory.get(), from.memory.get(), from.storage.bytes());
    return;
  }
  const Runs runs(from, to);
  if (!is_quicker_on_host(device(), runs)) {
    runs.copy(device(), from.memory.get(), to.memory.get());
    return;
  }
  static HostDevice host;
  const Tensor source(from.storage);
  const Tensor target(to.storage);
  device().copy(source.data(), from.memory.get(), source.bytes());
  device().synchronize();
  runs.copy(host, source.data(), target.data());
  device().copy(to.memory.get(), target.data(), target.bytes());
  device().synchronize();
}

Tensor Copier::download(const Stored& from) {
  Tensor value(from.type);
  copy(from, Stored::dense(value));
  device().synchronize();
  return value;
}

Stored Copier::duplicate(const Stored& from) {
  Stored to{from.type, from.type, allocate(from.type)};
  copy(from, to);
  device().synchronize();
  return to;
}

Stored Copier::converted(const Stored& from, DType dtype) {
  // One kernel of a fixed size serves every shape.
  constexpr int64_t kChunk = 1 << 19;
  const DType source = from.storage.dtype;
  std::shared_ptr<Executable>& converter = converters_[{source, dtype}];
  if (!converter) {
    Builder b;
    b.output("y", b.cast(b.input("x", {source, {kChunk}}), dtype));
    Residents none(device());
    converter = std::make_shared<Executable>(
        Compiler(backend_, {.tune = false}).compile(std::move(b).finish()), none);
  }
  const Program& program = converter->program();
  const TensorType storage{dtype, from.storage.shape};
  Stored to{from.type, storage, allocate(storage)};
  for (int64_t done = 0; done < storage.count(); done += kChunk) {
    const int64_t count = std::min(kChunk, storage.count() - done);
    device().copy(converter->address(program.inputs[0].operand),
                  from.memory.get() + done * size_of(source), count * size_of(source));
    converter->start();
    device().copy(to.memory.get() + done * size_of(dtype),
                  converter->address(program.outputs[0].operand), count * size_of(dtype));
  }
  return to;
}

}  // namespace netlap
