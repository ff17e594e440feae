#include "runtime/tensor/tensor.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <cstring>

#include "runtime/base/text.h"
#include "runtime/tensor/convert.h"
#include "runtime/tensor/view.h"

namespace netlap {

Memory allocate_host_memory(int64_t bytes) {
  static const int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t alignment = bytes >= 2 * kHugePage ? kHugePage : kBufferAlignment;
  const int64_t size = round_up(std::max<int64_t>(bytes, 1), alignment);
  // Linux would promise more than it has, and kill the process when the pages are touched.
  void* address = size <= installed ? std::aligned_alloc(alignment, size) : nullptr;
  if (address == nullptr) {
    fail_device<OutOfMemory>("out of host memory: {} requested, {} installed", format_bytes(bytes),
                             format_bytes(installed));
  }
  if (alignment == kHugePage) madvise(address, size, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(address), [](std::byte* block) { std::free(block); }};
}

Tensor::Tensor(TensorType type)
    : type_(std::move(type)), memory_(allocate_host_memory(type_.bytes())) {}

Tensor Tensor::full(TensorType type, double value) {
  Tensor tensor(std::move(type));
  dispatch(tensor.dtype(),
           [&]<class T>(T) { std::ranges::fill(tensor.values<T>(), converted<T>(value)); });
  return tensor;
}

Tensor Tensor::cast(DType dtype) const {
  if (dtype == type_.dtype) return *this;
  Tensor result({dtype, type_.shape});
  dispatch(type_.dtype, [&]<class From>(From) {
    dispatch(dtype, [&]<class To>(To) {
      std::ranges::transform(values<From>(), result.values<To>().begin(), converted<To, From>);
    });
  });
  return result;
}

Tensor Tensor::reshaped(Shape shape) const {
  expect_count(element_count(shape));
  return {{dtype(), std::move(shape)}, memory_};
}

Tensor Tensor::clone() const {
  Tensor result(type_);
  std::memcpy(result.data(), data(), bytes());
  return result;
}

void Tensor::expect_dtype(DType dtype) const {
  if (is_4_bit(type_.dtype) && dtype == widened(type_.dtype)) return;
  if (dtype != type_.dtype) fail("expected {} data, found {}", name_of(dtype), to_string(type_));
}

void Tensor::expect_count(int64_t count) const {
  if (count != this->count()) fail("{} does not have {} elements", to_string(type_), count);
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) {
    fail("cannot compare {} with {}", to_string(actual.type()), to_string(expected.type()));
  }
  const auto a = actual.to_vector<double>();
  const auto e = expected.to_vector<double>();
  double difference = 0;
  double norm = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] != e[i]) difference += (a[i] - e[i]) * (a[i] - e[i]);
    if (std::isfinite(e[i])) norm += e[i] * e[i];
  }
  return difference == 0 ? 0 : std::sqrt(difference / norm);
}

}  // namespace netlap
