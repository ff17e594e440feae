#include "ops/primitives/product.h"

#include "ops/launch/call.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

DType quantized_sums(DType operand) { return is_float(operand) ? DType::F32 : DType::I32; }

}  // namespace

Product Product::of(const Call& call, const Epilogue& epilogue) {
  const DType a = call.inputs[0].dtype;
  const DType result = call.outputs[0].dtype;
  const bool is_quantized = size_of(a) == 1 && (epilogue.scaled_to || result != a);
  return {{a, call.inputs[1].dtype, is_quantized ? quantized_sums(a) : widened(a), result},
          epilogue};
}

bool Product::is_unscaled_float() const {
  return is_float(types.a) && size_of(types.a) >= 2 && types.a == types.b;
}

bool Product::is_quantized() const {
  return size_of(types.a) == 1 && types.accumulator == quantized_sums(types.a);
}

DType quantized_result(const TensorType& a, const TensorType& b, const Epilogue& epilogue) {
  const auto is_byte = [](DType dtype) { return size_of(dtype) == 1 && dtype != DType::Bool; };
  if (!is_byte(a.dtype) || !is_byte(b.dtype) || is_float(a.dtype) != is_float(b.dtype)) {
    fail("{} and {} are no operands of an 8-bit product", to_string(a), to_string(b));
  }
  if (!epilogue.scaled_to && !epilogue.empty()) fail("an 8-bit product's epilogue needs a scale");
  return epilogue.scaled_to.value_or(quantized_sums(a.dtype));
}

}  // namespace netlap
