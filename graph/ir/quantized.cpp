#include "graph/ir/quantized.h"

#include "ops/primitives/reduce.h"

namespace netlap {

Value quantize(Builder& b, Value x, Value scale, Value zero) {
  const DType to = b.dtype(zero);
  const Value scaled = b.div(b.cast(x, DType::F32), b.cast(scale, DType::F32));
  const Value whole = b.add(b.apply(Fn::Round, {scaled}), b.cast(zero, DType::F32));
  const auto end = [&](Fn combine) { return identity_of(combine, to).to_vector<double>()[0]; };
  return b.cast(b.min(b.max(whole, end(Fn::Max)), end(Fn::Min)), to);
}

Value dequantize(Builder& b, Value q, Value scale, Value zero) {
  Value x = b.cast(q, DType::F32);
  if (zero) x = b.sub(x, b.cast(zero, DType::F32));
  return b.mul(x, b.cast(scale, DType::F32));
}

}  // namespace netlap
