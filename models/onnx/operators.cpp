#include "models/onnx/operators.h"

#include <algorithm>

#include "models/onnx/contrib/contrib.h"
#include "models/onnx/model_file.h"

namespace netlap::onnx {
namespace {

const Operator* find_in(const Operators& rows, std::string_view name) {
  const auto found = std::ranges::lower_bound(rows, name, {}, &Operator::name);
  return found != rows.end() && found->name == name ? &*found : nullptr;
}

}  // namespace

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
  const Operator* standard = find_in(all_operators(), name);
  if (standard != nullptr && opset >= standard->since) return standard;
  const Operator* other = find_in(contrib_operators(), name);
  return other != nullptr && !has_standard_function(std::string(name), opset) ? other : nullptr;
}

}  // namespace netlap::onnx
