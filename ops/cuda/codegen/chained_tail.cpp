#include "ops/cuda/codegen/chained_tail.h"

#include <algorithm>

#include "runtime/base/text.h"

namespace netlap::cuda {

std::optional<FusedProblem> chained_tail(const Chained& op, int64_t columns) {
  if (!op.tail.op.as<Fused>()) return std::nullopt;
  FusedProblem tail = FusedProblem::of(op.tail);
  const Loop inner = tail.loops.back();
  if (tail.fused.has_row_sums() || !tail.may_split || inner.size % columns != 0)
    return std::nullopt;
  if (inner.size > columns || tail.loops.size() == 1) {
    const auto is_padded = [](const auto& padding) { return padding.has_value(); };
    if (std::ranges::any_of(inner.paddings, is_padded)) return std::nullopt;
    tail.loops.back().size /= columns;
    for (int64_t& stride : tail.loops.back().strides) stride *= columns;
    tail.loops.push_back(inner);
    tail.loops.back().size = columns;
  }
  int64_t stride = 1;
  for (auto loop = tail.loops.rbegin(); loop != tail.loops.rend(); stride *= loop++->size) {
    if (loop->strides[op.link] != stride || loop->paddings[op.link]) return std::nullopt;
  }
  if (stride != op.product.outputs[0].count()) return std::nullopt;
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
  return {product, {store, {result}, {result}}};
}

}  // namespace netlap::cuda
