#include "ops/primitives/chained_prologue.h"

#include "runtime/base/text.h"

namespace netlap {

std::string ChainedPrologue::attributes() const {
  return fmt::format("{} before {}", to_string(prologue), to_string(product));
}

Call ChainedPrologue::call() const {
  Call both{*this, product.inputs, product.outputs};
  both.inputs[0] = prologue.inputs[0];
  both.inputs.insert(both.inputs.end(), prologue.inputs.begin() + 1, prologue.inputs.end());
  return both;
}

}  // namespace netlap
