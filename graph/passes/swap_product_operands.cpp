#include "graph/passes/swap_product_operands.h"

#include "graph/ir/rewrite.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/views.h"

namespace netlap {

bool swap_product_operands(Graph& graph) {
  return rewrite(graph, [](Rewriter& b, const Node& node) -> std::optional<Values> {
    if (!node.as<Transpose>() || node.types[0].rank() != 2) return std::nullopt;
    const Node* product = b.sole_producer<MatMul>(node.input(0));
    if (!product || !product->as<MatMul>()->epilogue.empty()) return std::nullopt;
    if (size_of(b.dtype(product->input(0))) == 1)
      return std::nullopt;  // b must stay the signed one
    b.absorb(*product);
    return b.emit_all(product->op,
                      {b.swap_axes(product->input(1), 0, 1), b.swap_axes(product->input(0), 0, 1)});
  });
}

}  // namespace netlap
