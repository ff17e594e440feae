#include "models/files/stored_array.h"

#include <algorithm>
#include <cstring>

#include "models/files/file_kind.h"
#include "runtime/tensor/view.h"

namespace netlap {
namespace {

Tensor row_major_copy(const Tensor& column_major) {
  Axes order = all_axes(column_major.rank());
  std::ranges::reverse(order);
  const View source = View::dense(column_major.type(), order);
  const int64_t size = size_of(column_major.dtype());
  const Tensor sorted(column_major.type());
  Shape index(order.size());
  for (std::byte* to = sorted.data(); to < sorted.data() + sorted.bytes(); to += size) {
    std::memcpy(to, column_major.data() + source.distance(index) * size, size);
    advance(index, source.shape);
  }
  return sorted;
}

/// The elements of `array` as they were read, made what a Tensor must hold.
Tensor in_host_form(const Tensor& read, const StoredArray& array) {
  const std::span<std::byte> bytes(read.data(), read.bytes());
  const int64_t size = size_of(read.dtype());
  for (size_t at = 0; array.big_endian && at < bytes.size(); at += size) {
    std::ranges::reverse(bytes.subspan(at, size));
  }
  // Any other byte in a C++ bool is undefined behaviour.
  if (read.dtype() == DType::Bool) {
    std::ranges::replace_if(
        bytes, [](std::byte byte) { return byte > std::byte{1}; }, std::byte{1});
  }
  return array.fortran_order ? row_major_copy(read) : read;
}

}  // namespace

StoredArray StoredArray::of(const Tensor& tensor) {
  return {tensor.type(), ByteSource::viewing(bytes_of(tensor), tensor.memory())};
}

Tensor StoredArray::whole() const {
  const Tensor read(type);
  bytes.read(0, read.data(), read.bytes());
  return in_host_form(read, *this);
}

Tensor StoredArray::rows(int64_t first, int64_t count) const {
  TensorType part = type;
  part.shape[0] = count;
  const Tensor read(part);
  // In Fortran's order, the rows are a piece of each column.
  const int64_t length = type.shape[0];
  const int64_t unit = fortran_order ? size_of(type.dtype) : type.bytes() / length;
  for (int64_t piece = 0; piece * count * unit < read.bytes(); ++piece) {
    bytes.read((piece * length + first) * unit, read.data() + piece * count * unit, count * unit);
  }
  return in_host_form(read, *this);
}

StoredArray StoredArray::by_rows() const {
  if (type.bytes() <= kLargestHeldArray) return of(whole());
  if (!fortran_order) return *this;
  constexpr int64_t kSortedAtOnce = 16 << 20;
  const int64_t length = type.shape[0];
  const int64_t step = std::max<int64_t>(kSortedAtOnce / (type.bytes() / length), 1);
  Spool sorted(true);
  for (int64_t first = 0; first < length; first += step) {
    sorted.append(bytes_of(rows(first, std::min(step, length - first))));
  }
  return {type, std::move(sorted).finish()};
}

NamedTensors read_whole(StoredArrays arrays) {
  NamedTensors tensors;
  for (auto& [name, array] : arrays) {
    tensors[name] = array.whole();
    array = {};  // It may hold a copy.
  }
  return tensors;
}

}  // namespace netlap
