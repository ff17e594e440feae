#include "ops/primitives/matmul.h"

#include <utility>

#include "ops/launch/call.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

Shape leading_axes(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

std::optional<Axes> unless_matrices(const View& view, bool as_rows) {
  if (Matrices::of(view, as_rows)) return std::nullopt;
  return all_axes(view.rank());
}

bool sums_bytes(const MatMul& op, DType operands) {
  return op.epilogue.scaled_to || (op.wide && size_of(operands) == 1);
}

/// Tensor cores take 8-bit operands only with the summed axis innermost.
std::optional<Axes> unless_sums_innermost(const View& view, bool as_rows, bool is_b) {
  const std::optional<Matrices> matrices = Matrices::of(view, as_rows);
  if (matrices && matrices->row_major != is_b && view.alignment() >= 16) return std::nullopt;
  Axes order = all_axes(view.rank());
  if (is_b) std::swap(order[order.size() - 2], order.back());
  return order;
}

}  // namespace

TensorType MatMul::infer(Types inputs) const {
  expect_inputs(inputs, epilogue.input_count());
  const TensorType& a = inputs[0];
  const TensorType& b = inputs[1];
  const bool is_quantized = sums_bytes(*this, a.dtype);
  if ((a.dtype != b.dtype && !is_quantized) || a.dtype == DType::Bool || a.rank() < 2 ||
      b.rank() < 2 || a.shape.back() != b.shape[b.rank() - 2] ||
      (b.rank() > 2 && leading_axes(a.shape) != leading_axes(b.shape))) {
    fail("cannot multiply {} by {}", to_string(a), to_string(b));
  }
  TensorType result = a;
  result.shape.back() = b.shape.back();
  if (wide) result.dtype = widened(a.dtype);
  if (is_quantized) result.dtype = quantized_result(a, b, epilogue);
  epilogue.check(inputs, result, result.rank() - 1);
  return result;
}

std::string MatMul::attributes() const {
  if (wide) return "wide";
  return epilogue.empty() ? "" : to_string(epilogue).substr(1);
}

double MatMul::flops(Types inputs, Types outputs) const {
  return 2 * static_cast<double>(outputs[0].count()) * static_cast<double>(inputs[0].shape.back());
}

Layouts MatMul::layouts(std::span<const View> inputs, Types outputs) const {
  const bool shared = inputs[1].rank() == 2;
  Layouts layouts{{unless_matrices(inputs[0], shared), unless_matrices(inputs[1], shared)},
                  {all_axes(outputs[0].rank())}};
  for (size_t i = 0; i < 2 && sums_bytes(*this, inputs[0].dtype); ++i) {
    layouts.copies[i] = unless_sums_innermost(inputs[i], shared, i == 1);
  }
  epilogue.add_copies(inputs, layouts.outputs[0], layouts);
  return layouts;
}

std::optional<Matrices> Matrices::of(const View& view, bool as_rows) {
  Matrices m{element_count(leading_axes(view.shape)), view.shape[view.rank() - 2],
             view.shape.back()};
  if (as_rows) m.rows *= std::exchange(m.batch, 1);
  const std::optional<View> flat = view.reshaped({m.batch, m.rows, m.columns});
  if (!flat || flat->strides[0] < 0) return std::nullopt;
  m.batch_stride = flat->strides[0];
  const int64_t row_stride = m.rows == 1 ? m.columns : flat->strides[1];
  const int64_t column_stride = m.columns == 1 ? 1 : flat->strides[2];
  m.row_major = column_stride == 1 && row_stride >= m.columns;
  m.leading = m.row_major ? row_stride : column_stride;
  if (m.row_major || ((row_stride == 1 || m.rows == 1) && column_stride >= m.rows)) return m;
  return std::nullopt;
}

std::optional<GemmProblem> GemmProblem::of(const Call& call) {
  const auto* op = call.op.as<MatMul>();
  if (op == nullptr) return std::nullopt;
  const bool shared = call.inputs[1].rank() == 2;
  const auto a = Matrices::of(call.inputs[0], shared);
  const auto b = Matrices::of(call.inputs[1], shared);
  const auto c = Matrices::of(call.outputs[0], shared);
  if (!a || !b || !c) return std::nullopt;
  return GemmProblem{Product::of(call, op->epilogue), *a, *b, *c};
}

}  // namespace netlap
