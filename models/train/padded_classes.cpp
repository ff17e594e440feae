#include "models/train/padded_classes.h"

#include "graph/passes/match.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

constexpr int64_t kAlignedClasses = 8;
/// With fewer, the logits are small beside the other activations.
constexpr int64_t kFewestClasses = 256;

/// A matrix that is stored transposed stays so, and with it its gradient.
Value with_more_columns(Builder& b, Value w, int64_t more) {
  const Node& source = b.producer(without_casts(b, w));
  if (!source.as<Transpose>()) return b.pad(w, {0, 0}, {0, more});
  return b.swap_axes(b.pad(b.cast(source.input(0), b.dtype(w)), {0, 0}, {more, 0}), 0, 1);
}

}  // namespace

Value with_padded_classes(Builder& b, Value logits) {
  Value source = without_casts(b, logits);
  if (b.producer(source).as<Reshape>()) source = without_casts(b, b.producer(source).input(0));
  const Node& product = b.producer(source);
  const auto* op = product.as<MatMul>();
  Shape shape = b.shape(logits);
  const int64_t classes = shape.back();
  const int64_t more = round_up(classes, kAlignedClasses) - classes;
  const DType dtype = b.dtype(source);
  if (!op || op->epilogue.residual || op->epilogue.activation || b.rank(product.input(1)) != 2 ||
      !is_16_bit_float(dtype) || b.shape(source).back() != classes || classes < kFewestClasses ||
      more == 0) {
    return logits;
  }
  const Origin loss = b.origin();
  b.set_origin(product.origin);
  // With -inf, the search for the cause of a NaN would blame this product.
  const double lowest = dtype == DType::F16 ? -65504 : -1e30;
  const Value bias = op->epilogue.bias ? product.inputs.back() : b.full({dtype, {classes}}, 0);
  const Value padded = b.emit(MatMul{{.bias = true}},
                              {product.input(0), with_more_columns(b, product.input(1), more),
                               b.concat({bias, b.full({dtype, {more}}, lowest)}, 0)});
  b.set_origin(loss);
  shape.back() += more;
  return b.cast(b.reshape(padded, shape), b.dtype(logits));
}

}  // namespace netlap
