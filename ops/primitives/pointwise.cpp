#include "ops/primitives/pointwise.h"

#include <algorithm>
#include <array>

#include "runtime/base/text.h"

namespace netlap {

const FnInfo& info_of(Fn fn) {
#define NETLAP_ROW(Name, function, arity, domain) {#function, arity, Domain::domain},
  static constexpr auto kTable = std::to_array<FnInfo>({
      NETLAP_SCALAR_FUNCTIONS(NETLAP_ROW){"cast", 1},
      {"where", 3},
      {"uniform", 2, Domain::Integer},
      {"saturate", 1, Domain::Float},
  });
#undef NETLAP_ROW
  return kTable[static_cast<size_t>(fn)];
}

TensorType Pointwise::infer(Types inputs) const {
  const FnInfo& info = info_of(fn);
  expect_inputs(inputs, info.arity);
  const TensorType& last = inputs.back();
  if (!accepts(info.domain, last.dtype)) fail("{} does not take {}", info.name, to_string(last));
  if (fn == Fn::Where) expect_type("the condition", inputs[0], {DType::Bool, last.shape});
  if (fn == Fn::Uniform) expect_type("the index", last, {DType::I64, last.shape});
  for (const TensorType& input : inputs.subspan(fn == Fn::Where ? 1 : 0)) {
    if (input != last) {
      fail("the operands of {} must have one type, but are {} and {}", info.name, to_string(input),
           to_string(last));
    }
  }
  if (fn == Fn::Saturate && (last.dtype != DType::F32 || (to != DType::U8 && to != DType::I8))) {
    fail("cannot saturate {} to {}", to_string(last), name_of(to));
  }
  if (fn == Fn::Cast || fn == Fn::Saturate) return {to, last.shape};
  if (fn == Fn::Uniform) return {DType::F32, last.shape};
  return {is_comparison(fn) ? DType::Bool : last.dtype, last.shape};
}

std::string Pointwise::attributes() const {
  const std::string name(info_of(fn).name);
  return fn == Fn::Cast || fn == Fn::Saturate ? fmt::format("{} {}", name, name_of(to)) : name;
}

Numerics Pointwise::numerics() const {
  constexpr std::array kUnbounded = {Fn::Exp, Fn::Expm1, Fn::Pow, Fn::Sinh, Fn::Cosh, Fn::Tan};
  const bool unbounded = std::ranges::find(kUnbounded, fn) != kUnbounded.end();
  return unbounded ? Numerics::Accumulates : Numerics::Preserves;
}

Layouts Pointwise::layouts(std::span<const View> inputs, Types /*outputs*/) const {
  return {std::vector<std::optional<Axes>>(inputs.size()), {dominant_order(inputs)}};
}

Axes dominant_order(std::span<const View> inputs) {
  // Between equals channels-last wins, since a convolution is the likely reader.
  const auto weight = [](const View& view) {
    return std::pair(view.distinct_bytes() / size_of(view.dtype),
                     view.order() == channels_last(view.rank()));
  };
  const View& largest = *std::ranges::max_element(inputs, {}, weight);
  if (largest.rank() < 4 || largest.strides[1] != 1) return largest.order();
  // An axis that repeats the pixels of a channels-last tensor goes outside the channels too.
  const View by_pixel = largest.transposed(channels_last(largest.rank()));
  const bool has_pixels = *std::max_element(largest.strides.begin() + 2, largest.strides.end()) > 0;
  return has_pixels && std::ranges::is_sorted(by_pixel.order()) ? channels_last(largest.rank())
                                                                : largest.order();
}

}  // namespace netlap
