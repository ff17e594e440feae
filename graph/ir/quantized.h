#pragma once

#include "graph/ir/builder.h"
#include "ops/primitives/epilogue.h"
#include "ops/primitives/movement.h"

// Quantised numbers q stand for the real values `(q - zero) * scale`. Scales and zero points
// broadcast by NumPy's rule. An operator on quantised tensors is written as `dequantize`, float
// work and `quantize`, which graph/passes/fold_quantization.h turns into 8-bit arithmetic.
namespace netlap {

/// `x / scale + zero`, rounded with saturation to the type of `zero`.
Value quantize(Builder& b, Value x, Value scale, Value zero);

/// The real values. `zero` may be null.
Value dequantize(Builder& b, Value q, Value scale, Value zero = {}, DType to = DType::F32);

// The same two as pointwise arithmetic.
Value spell_quantize(Builder& b, Value x, Value scale, Value zero);
Value spell_dequantize(Builder& b, Value q, Value scale, Value zero, DType to);

/// A float as the nearest value of any type. Integers and 8-bit floats saturate.
Value round_to(Builder& b, Value x, DType dtype);

/// Whether all its elements are known to be zero.
bool is_all_zero(const Builder& b, Value value);

/// Pads with the zero point, which is what stands for zero.
Value pad_quantized(Builder& b, const Pad& pad, Value q, Value zero);

/// The exact I32 sums of `(x - x_zero) (w - w_zero)`, for 8-bit integers and a Conv or MatMul
/// without an epilogue. The zero points have the ranks and types of their operands, and must not
/// vary along a summed axis. They are taken out of the sums, so that the product itself multiplies
/// the stored numbers, with signed weights.
Value integer_product(Builder& b, const Op& product, Value x, Value x_zero, Value w, Value w_zero);

/// Whether a scale or zero point of the product's first or second `operand` is constant along all
/// summed axes.
bool is_constant_in_sums(const Op& product, size_t operand, const Shape& parameter);

/// A parameter of the product's second operand, as it broadcasts against the result.
Value against_result(Builder& b, const Op& product, Value parameter);

/// That of a Conv or MatMul; null for any other op.
const Epilogue* epilogue_of(const Op& op);
/// A Conv or MatMul with another epilogue.
Op with_epilogue(const Op& product, const Epilogue& epilogue);
/// The same for 8-bit operands and no epilogue.
Op bare_quantized(const Op& product);
/// Whether it is a Conv or MatMul of 8-bit operands with 32-bit sums.
bool is_quantized_product(const Graph& graph, const Node& node);

}  // namespace netlap
