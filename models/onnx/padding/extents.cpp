#include "models/onnx/padding/extents.h"

#include <algorithm>

#include "runtime/base/error.h"

namespace netlap::onnx {

bool Guard::holds(const Shape& symbols) const {
  try {
    const int64_t value = size.at(symbols);
    return kind == Kind::NotNegative ? value >= 0 : (value == 0) == (kind == Kind::Zero);
  } catch (const InputError&) {
    return false;
  }
}

std::optional<Shape> Extents::match(const NamedTensors& given) const {
  if (given.size() != inputs.size()) return std::nullopt;
  Shape values(symbols, 0);
  for (const Input& input : inputs) {
    const auto found = given.find(input.name);
    if (found == given.end() || found->second.dtype() != input.dtype) return std::nullopt;
    const auto fits = [&](int64_t size, const Axis& axis) {
      if (axis.symbol < 0) return size == axis.size;
      int64_t& value = values[axis.symbol];
      if (value == 0) value = size;
      return size == value && size >= 1 && size <= axis.size;
    };
    if (!std::ranges::equal(found->second.shape(), input.axes, fits)) return std::nullopt;
  }
  const auto holds = [&](const Guard& guard) { return guard.holds(values); };
  return std::ranges::all_of(guards, holds) ? std::optional(values) : std::nullopt;
}

}  // namespace netlap::onnx
