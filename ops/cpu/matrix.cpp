#include "ops/cpu/matrix.h"

#include <array>
#include <tuple>

#include "ops/cpu/simd.h"
#include "runtime/base/text.h"

namespace netlap::cpu {

Walk& Walk::add(int64_t size, int64_t stride) {
  if (size == 1) return *this;
  if (size_ == 1 || inner_.stride == size * stride) {
    inner_ = {inner_.size * size, stride};
  } else {
    outer_.push_back(inner_);
    inner_ = {size, stride};
  }
  size_ *= size;
  return *this;
}

std::string Walk::text() const {
  const auto show = [](const Axis& axis) { return fmt::format("{}*{}", axis.size, axis.stride); };
  return fmt::format("({} {})", join(outer_, " ", show), show(inner_));
}

int64_t Walk::offset(int64_t index) const {
  if (outer_.empty()) return index * inner_.stride;
  int64_t result = index % inner_.size * inner_.stride;
  index /= inner_.size;
  for (size_t i = outer_.size() - 1; i > 0; index /= outer_[i--].size) {
    result += index % outer_[i].size * outer_[i].stride;
  }
  return result + index * outer_[0].stride;
}

void Walk::offsets(Range range, int64_t* result) const {
  const int64_t stride = inner_.stride;
  for_each_run(range, [&](int64_t start, int64_t at, int64_t length) {
    for (int64_t i = 0; i < length; ++i) result[at + i] = start + i * stride;
  });
}

template <class T>
void gather(const T* from, const Walk& rows, Range row_range, const Walk& columns,
            Range column_range, T* to, int64_t stride) {
  constexpr int64_t kBand = 16;
  const int64_t step = columns.run_stride();
  if constexpr (std::is_floating_point_v<T>) {
    if (step != 1 && rows.run_stride() == 1 && rows.run_length() >= kBand) {
      const InstructionSet& set = *instruction_sets().front();
      const auto transpose = std::get<ProductKernels<T>>(std::tuple(set.f32, set.f64)).transpose;
      rows.for_each_run(row_range, [&](int64_t top, int64_t row, int64_t height) {
        columns.for_each_run(column_range, [&](int64_t left, int64_t column, int64_t width) {
          transpose(from + top + left, step, to + row * stride + column, stride, height, width);
        });
      });
      return;
    }
  }
  std::array<int64_t, kBand> starts{};
  for (int64_t first = row_range.first; first < row_range.end(); first += kBand) {
    const Range band = row_range.part(first, kBand);
    rows.offsets(band, starts.data());
    columns.for_each_run(column_range, [&](int64_t offset, int64_t at, int64_t length) {
      if (step == 1) {
        for (int64_t i = 0; i < band.count; ++i) {
          std::copy_n(from + starts[i] + offset, length, to + i * stride + at);
        }
        return;
      }
      for (int64_t j = 0; j < length; ++j) {
        for (int64_t i = 0; i < band.count; ++i) {
          to[i * stride + at + j] = from[starts[i] + offset + j * step];
        }
      }
    });
    to += band.count * stride;
  }
}

template void gather(const float*, const Walk&, Range, const Walk&, Range, float*, int64_t);
template void gather(const double*, const Walk&, Range, const Walk&, Range, double*, int64_t);
template void gather(const uint8_t*, const Walk&, Range, const Walk&, Range, uint8_t*, int64_t);

}  // namespace netlap::cpu
