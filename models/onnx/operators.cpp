#include "models/onnx/operators.h"

#include <algorithm>

namespace netlap::onnx {

const Operators& all_operators() {
  static const Operators all = [] {
    Operators rows;
    for (const Operators& table :
         {activation_operators(), arithmetic_operators(), control_flow_operators(),
          convolution_operators(), generator_operators(), indexing_operators(), matrix_operators(),
          normalization_operators(), pooling_operators(), quantization_operators(),
          recurrent_operators(), reduction_operators(), resize_operators(), sampling_operators(),
          selection_operators(), sequence_operators(), shape_operators(), signal_operators()}) {
      rows.insert(rows.end(), table.begin(), table.end());
    }
    std::ranges::sort(rows, {}, &Operator::name);
    return rows;
  }();
  return all;
}

const Operator* find_operator(std::string_view name, int opset) {
  const auto found = std::ranges::lower_bound(all_operators(), name, {}, &Operator::name);
  if (found == all_operators().end() || found->name != name) return nullptr;
  return opset >= found->since ? &*found : nullptr;
}

}  // namespace netlap::onnx
