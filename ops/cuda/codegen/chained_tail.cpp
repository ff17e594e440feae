#include "ops/cuda/codegen/chained_tail.h"

#include <algorithm>

#include "runtime/base/text.h"

namespace netlap::cuda {

bool split_into_rows(FusedProblem& problem, int64_t columns) {
  const Loop inner = problem.loops.back();
  if (inner.size % columns != 0) return false;
  if (inner.size == columns && problem.loops.size() > 1) return true;
  const auto is_padded = [](const auto& padding) { return padding.has_value(); };
  if (std::ranges::any_of(inner.paddings, is_padded)) return false;
  problem.loops.back().size /= columns;
  for (int64_t& stride : problem.loops.back().strides) stride *= columns;
  problem.loops.push_back(inner);
  problem.loops.back().size = columns;
  return true;
}

std::optional<int64_t> row_pitch(const FusedProblem& problem, size_t operand) {
  const int64_t pitch = problem.loops.end()[-2].strides[operand];
  int64_t stride = 1;
  for (auto loop = problem.loops.rbegin(); loop != problem.loops.rend(); ++loop) {
    if (loop->strides[operand] != stride || loop->paddings[operand]) return std::nullopt;
    stride = loop == problem.loops.rbegin() ? pitch : stride * loop->size;
  }
  return pitch;
}

std::optional<FusedProblem> chained_tail(const Chained& op, int64_t columns) {
  if (!op.tail.op.as<Fused>()) return std::nullopt;
  FusedProblem tail = FusedProblem::of(op.tail);
  if (tail.fused.has_row_sums() || !tail.may_split || !split_into_rows(tail, columns) ||
      row_pitch(tail, op.link) != columns ||
      element_count(tail.fused.shape) != op.product.outputs[0].count()) {
    return std::nullopt;
  }
  size_t input = op.product.inputs.size();
  for (size_t i = 0; i < tail.inputs; ++i) {
    if (i != op.link) tail.operands[i].pointer = fmt::format("in{}", input++);
  }
  tail.tiled_operand = op.link;
  return tail;
}

Chained with_storing_tail(const Call& product) {
  const View& result = product.outputs[0];
  const Fused store{.shape = result.shape,
                    .steps = {{.dtype = result.dtype, .operand = 0}},
                    .results = {0},
                    .paddings = {{}}};
  Chained op{product, {store, {result}, {result}}};
  if (!result.is_dense()) {
    op.product.outputs[0] = op.tail.inputs[0] = View::dense(result.type(), result.order());
  }
  return op;
}

}  // namespace netlap::cuda
