#include "ops/primitives/epilogue.h"

#include "runtime/base/text.h"

namespace netlap {

void Epilogue::check(Types inputs, const TensorType& result, int64_t channel_axis) const {
  if (bias) expect_type("bias", inputs[bias_input()], {result.dtype, {result.shape[channel_axis]}});
  if (residual) expect_type("the residual", inputs[residual_input()], result);
}

void Epilogue::add_copies(std::span<const View> inputs, const Axes& order, Layouts& layouts) const {
  if (bias) layouts.copies.push_back(unless_dense(inputs[bias_input()], {0}));
  if (residual) layouts.copies.push_back(unless_dense(inputs[residual_input()], order));
}

std::string to_string(const Epilogue& epilogue) {
  std::string text;
  if (epilogue.bias) text += " +bias";
  if (epilogue.residual) text += " +residual";
  if (epilogue.activation) text += fmt::format(" +{}", info_of(*epilogue.activation).name);
  return text;
}

}  // namespace netlap
