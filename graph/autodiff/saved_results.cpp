// The ops whose gradients need more of the forward pass than its ordinary results.
#include "graph/autodiff/gradients.h"
#include "graph/autodiff/rules.h"
#include "graph/ir/rewrite.h"
#include "ops/primitives/attention.h"
#include "ops/primitives/pool.h"
#include "ops/primitives/recurrent.h"

namespace netlap {
namespace {

template <class P>
Op with_flag(P op, bool P::* flag) {
  op.*flag = true;
  return op;
}

}  // namespace

std::optional<Op> with_saved_results(const Op& op) {
  if (const auto* pool = op.as<Pool>(); pool && pool->kind == Pool::Kind::Max) {
    return with_flag(*pool, &Pool::with_taps);
  }
  if (const auto* attention = op.as<Attention>()) {
    return with_flag(*attention, &Attention::with_statistics);
  }
  if (const auto* recurrent = op.as<Recurrent>()) {
    return with_flag(*recurrent, &Recurrent::with_tape);
  }
  return std::nullopt;
}

Values saved_results(const Backward& at) {
  return at.b.emit_all(*with_saved_results(at.node.op), at.node.inputs);
}

bool keep_for_gradients(Graph& graph) {
  return rewrite(graph, [](Rewriter& b, const Node& node) -> std::optional<Values> {
    const std::optional<Op> saving = with_saved_results(node.op);
    if (!saving || saving->attributes() == node.op.attributes()) return std::nullopt;
    Values results = b.emit_all(*saving, node.inputs);
    results.resize(node.types.size());
    return results;
  });
}

}  // namespace netlap
