#include "ops/launch/call.h"

#include <algorithm>

#include "ops/primitives/movement.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

std::vector<TensorType> types_of(const std::vector<View>& views) {
  std::vector<TensorType> types;
  for (const View& view : views) types.push_back(view.type());
  return types;
}

std::string describe(const View& view) {
  if (view.alignment() >= 16) return to_string(view);
  return fmt::format("{} aligned to {}", to_string(view), view.alignment());
}

}  // namespace

Math Call::math() const {
  if (!op.traits().uses_tensor_cores) return Math::Fp32;
  if (is_16_bit_float(multiplied_type())) return Math::Fp16;
  if (size_of(multiplied_type()) == 1) return is_float(multiplied_type()) ? Math::Fp8 : Math::Int8;
  return allow_tf32 ? Math::Tf32 : Math::Fp32;
}

double Call::flops() const { return op.flops(types_of(inputs), types_of(outputs)); }

int64_t Call::bytes() const {
  int64_t bytes = 0;
  for (const View& view : inputs) bytes += view.distinct_bytes();
  for (const View& view : outputs) bytes += view.distinct_bytes();
  // A lookup reads no more of its table than it gives.
  if (op.as<Gather>())
    bytes -= std::max<int64_t>(inputs[0].distinct_bytes() - outputs[0].distinct_bytes(), 0);
  // A Scatter works in place, and touches no more of its data than it has updates.
  if (op.as<Scatter>())
    bytes -= 2 * std::max<int64_t>(outputs[0].distinct_bytes() - inputs[2].type().bytes(), 0);
  return bytes;
}

std::string to_string(const Call& call) {
  std::vector<std::string> inputs;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    inputs.push_back((call.is_constant(i) ? "constant " : "") + describe(call.inputs[i]));
  }
  return fmt::format("{}: {} -> {}{}{}", to_string(call.op), join(inputs, ", "),
                     join(call.outputs, ", ", describe), call.allow_tf32 ? " tf32" : "",
                     call.allow_tensor_cores ? "" : " no tensor cores");
}

}  // namespace netlap
