#include "ops/primitives/chained.h"

#include "runtime/base/text.h"

namespace netlap {

std::string Chained::attributes() const {
  return fmt::format("{}{} as input {} of {}", to_string(product), keeps_product ? " kept and" : "",
                     link, to_string(tail));
}

double Chained::flops(Types /*inputs*/, Types /*outputs*/) const {
  return product.flops() + (tail.op.traits().uses_tensor_cores ? tail.flops() : 0);
}

Call Chained::call() const {
  Call both{*this, product.inputs, tail.outputs};
  for (size_t i = 0; i < tail.inputs.size(); ++i) {
    if (i != link) both.inputs.push_back(tail.inputs[i]);
  }
  if (keeps_product) both.outputs.push_back(product.outputs[0]);
  return both;
}

}  // namespace netlap
