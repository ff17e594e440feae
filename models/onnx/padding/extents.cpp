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

std::optional<Shape> Extents::match(const NamedTensors& given, const Measurements& known) const {
  if (given.size() != inputs.size()) return std::nullopt;
  Shape values(input_symbols, 0);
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
  for (const Measured& size : measured) {
    const auto found = known.find(size.name);
    if (found == known.end()) break;
    values.push_back(found->second);
  }
  const auto may_hold = [&](const Guard& guard) {
    return guard.needs > values.size() || guard.holds(values);
  };
  return std::ranges::all_of(guards, may_hold) ? std::optional(values) : std::nullopt;
}

bool Extents::verify(const Shape& symbols, Measurements& known) const {
  size_t holding = 0;
  while (holding < guards.size() && guards[holding].holds(symbols)) ++holding;
  for (size_t i = 0; i < measured.size() && measured[i].guards <= holding; ++i) {
    known[measured[i].name] = symbols[input_symbols + i];
  }
  return holding == guards.size();
}

bool Extents::may_overflow() const { return !std::ranges::all_of(measured, &Measured::is_bounded); }

}  // namespace netlap::onnx
