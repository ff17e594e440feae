#include "ops/chained.h"

#include "runtime/text.h"

namespace netlap {

std::string Chained::attributes() const {
  return fmt::format("{} as input {} of {}", to_string(product), link, to_string(tail));
}

Call Chained::call() const {
  Call both{*this, product.inputs, tail.outputs};
  for (size_t i = 0; i < tail.inputs.size(); ++i) {
    if (i != link) both.inputs.push_back(tail.inputs[i]);
  }
  return both;
}

}  // namespace netlap
