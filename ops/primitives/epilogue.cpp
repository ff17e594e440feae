#include "ops/primitives/epilogue.h"

#include "runtime/base/text.h"

namespace netlap {

void Epilogue::check(Types inputs, const TensorType& result, int64_t channel_axis) const {
  const TensorType vector{scaled_to ? DType::F32 : result.dtype, {result.shape[channel_axis]}};
  const bool has_narrow_bias =
      bias && is_16_bit_float(result.dtype) && inputs[bias_input()].dtype == result.dtype;
  if (bias)
    expect_type("bias", inputs[bias_input()],
                {has_narrow_bias ? result.dtype : vector.dtype, vector.shape});
  if (scaled_to) expect_type("the scale", inputs[scale_input()], vector);
  if (scaled_to && residual && size_of(*scaled_to) == 1) fail("an 8-bit result takes no residual");
  if (residual) expect_type("the residual", inputs[residual_input()], result);
}

void Epilogue::add_copies(std::span<const View> inputs, const Axes& order, Layouts& layouts) const {
  if (bias) layouts.copies.push_back(unless_dense(inputs[bias_input()], {0}));
  if (residual) layouts.copies.push_back(unless_dense(inputs[residual_input()], order));
  if (scaled_to) layouts.copies.push_back(unless_dense(inputs[scale_input()], {0}));
}

std::string to_string(const Epilogue& epilogue) {
  std::string text = epilogue.scaled_to ? " *scale" : "";
  if (epilogue.bias) text += " +bias";
  if (epilogue.residual) text += " +residual";
  if (epilogue.activation) text += fmt::format(" +{}", info_of(*epilogue.activation).name);
  if (epilogue.scaled_to) text += fmt::format(" to {}", name_of(*epilogue.scaled_to));
  return text;
}

}  // namespace netlap
