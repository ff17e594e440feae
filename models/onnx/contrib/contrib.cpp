#include "models/onnx/contrib/contrib.h"

#include <algorithm>

namespace netlap::onnx {

const Operators& contrib_operators() {
  static const Operators all = [] {
    Operators rows;
    for (const Operators& table :
         {contrib_attention_operators(), contrib_block_quantized_operators(),
          contrib_expert_operators(), contrib_fused_operators(),
          contrib_grouped_attention_operators(), contrib_normalization_operators(),
          contrib_position_operators(), contrib_quantized_operators(),
          contrib_recurrent_operators(), experimental_operators()}) {
      rows.insert(rows.end(), table.begin(), table.end());
    }
    std::ranges::sort(rows, {}, &Operator::name);
    return rows;
  }();
  return all;
}

}  // namespace netlap::onnx
