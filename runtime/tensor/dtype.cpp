#include "runtime/tensor/dtype.h"

#include <algorithm>
#include <limits>

namespace netlap {

static_assert(std::ranges::all_of(kDTypes, [](const DTypeInfo& row) {
  const auto size = []<class T>(T) { return static_cast<int>(sizeof(T)); };
  return info_of(row.dtype).dtype == row.dtype && dispatch(row.dtype, size) == row.bytes;
}));

FiniteRange range_of(DType dtype) {
  if (dtype == DType::U4) return {0, 15};
  if (dtype == DType::I4) return {-8, 7};
  if (dtype == DType::F16) return {-65504, 65504};
  if (dtype == DType::BF16) return {-0x1.fep127, 0x1.fep127};
  return dispatch(dtype, []<class T>(T) -> FiniteRange {
    if constexpr (std::is_class_v<T>) {
      const float highest = T(std::numeric_limits<float>::max());  // 8-bit floats saturate
      return {-highest, highest};
    } else {
      using Limits = std::numeric_limits<T>;
      return {static_cast<double>(Limits::lowest()), static_cast<double>(Limits::max())};
    }
  });
}

std::string_view name_of(DType dtype) { return info_of(dtype).name; }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kDTypes, name, &DTypeInfo::name);
  if (found == kDTypes.end()) return std::nullopt;
  return found->dtype;
}

}  // namespace netlap
