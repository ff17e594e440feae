#include "ops/primitives/product.h"

#include "ops/launch/call.h"

namespace netlap {

Product Product::of(const Call& call, const Epilogue& epilogue) {
  const DType a = call.inputs[0].dtype;
  return {{a, call.inputs[1].dtype, widened(a), call.outputs[0].dtype}, {}, epilogue};
}

bool Product::is_unscaled_float() const {
  return is_float(types.a) && size_of(types.a) >= 2 && types.a == types.b && scales == Scales{};
}

}  // namespace netlap
