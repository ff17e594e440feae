#include "runtime/tensor/dtype.h"

#include <algorithm>

namespace netlap {

static_assert(std::ranges::all_of(kDTypes, [](const DTypeInfo& row) {
  const auto size = []<class T>(T) { return static_cast<int>(sizeof(T)); };
  return info_of(row.dtype).dtype == row.dtype && dispatch(row.dtype, size) == row.bytes;
}));

std::string_view name_of(DType dtype) { return info_of(dtype).name; }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kDTypes, name, &DTypeInfo::name);
  if (found == kDTypes.end()) return std::nullopt;
  return found->dtype;
}

}  // namespace netlap
