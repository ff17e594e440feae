#pragma once

#include "models/onnx/operators.h"

// ONNX Runtime's own operators, and the experimental ones that ONNX has since dropped.
namespace netlap::onnx {

// One table a file.
Operators contrib_attention_operators();
Operators contrib_block_quantized_operators();
Operators contrib_expert_operators();
Operators contrib_fused_operators();
Operators contrib_grouped_attention_operators();
Operators contrib_normalization_operators();
Operators contrib_position_operators();
Operators contrib_quantized_operators();
Operators contrib_recurrent_operators();
Operators experimental_operators();

/// Sorted by `Operation::qualified_name`. In the default domain, one serves only the opsets in
/// which the standard has no operator of its name.
const Operators& contrib_operators();

}  // namespace netlap::onnx
