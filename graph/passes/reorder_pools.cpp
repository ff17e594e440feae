#include "graph/passes/reorder_pools.h"

#include <utility>

#include "graph/candidates/candidate.h"
#include "graph/ir/rewrite.h"
#include "ops/primitives/pool.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

using Found = std::optional<Value>;

/// A fused kernel repeats its operand's expression for each tap.
constexpr int64_t kMostFusedTaps = 4;

bool is_average(const Node& node) {
  return node.as<Pool>() && node.as<Pool>()->kind == Pool::Kind::Average;
}

bool mixes_channels_only(const Builder& b, const Node& node) {
  const auto* op = node.as<Conv>();
  return op && op->groups == 1 && op->window == Window::plain(op->window.rank()) &&
         element_count(spatial(b.shape(node.input(1)))) == 1 && !op->epilogue.scaled_to &&
         size_of(b.dtype(node.input(0))) > 1;
}

bool tiles(const Pool& pool) {
  return !pool.window.is_padded() && pool.kernel == pool.window.strides &&
         pool.window.dilations == Shape(pool.window.rank(), 1);
}

/// The pool as a sum of strided slices. Nothing unless that lets it join the work before it.
Found as_pointwise(const Pool& pool, Rewriter& b, Value x) {
  const int64_t taps = element_count(pool.kernel);
  if (!tiles(pool) || taps > kMostFusedTaps || !b.sole_producer<Pointwise>(x)) return std::nullopt;
  const Shape shape = pool.window.output_shape(b.shape(x), pool.kernel);
  Values terms = {x};
  for (int64_t i = 0; i < pool.window.rank(); ++i) {
    for (const Value term : std::exchange(terms, {})) {
      for (int64_t tap = 0; tap < pool.kernel[i]; ++tap) {
        terms.push_back(b.slice(term, i + 2, tap, shape[i + 2], pool.kernel[i]));
      }
    }
  }
  Value sum = b.widen(terms[0]);
  for (const Value term : std::span(terms).subspan(1)) sum = b.add(sum, b.widen(term));
  return b.cast(b.mul(sum, 1 / static_cast<double>(taps)), b.dtype(x));
}

Found pool_first(Rewriter& b, const Node& node) {
  const Pool& pool = *node.as<Pool>();
  const Node* conv = b.sole_producer<Conv>(node.input(0));
  if (!conv || !mixes_channels_only(b, *conv) || !tiles(pool) ||
      conv->as<Conv>()->epilogue.residual || conv->as<Conv>()->epilogue.activation) {
    return as_pointwise(pool, b, node.input(0));
  }
  Values inputs = conv->inputs;
  const Found fused = as_pointwise(pool, b, inputs[0]);
  inputs[0] = fused ? *fused : b.emit(pool, {inputs[0]});
  b.set_origin(conv->origin);
  return b.emit(conv->op, inputs);
}

Found convolution_first(Rewriter& b, const Node& conv) {
  const Node* pool = b.sole_producer<Pool>(conv.input(0));
  // The epilogue then takes a pass of its own, so it must shrink the tensor by half.
  if (!pool || !is_average(*pool) || conv.types[0].count() * 2 > pool->types[0].count() ||
      pool->types[0].count() < b.type(pool->input(0)).count()) {
    return std::nullopt;
  }
  const Value mixed = b.emit(Conv{conv.as<Conv>()->window}, {pool->input(0), conv.input(1)});
  b.set_origin(pool->origin);
  const Value pooled = b.emit(pool->op, {mixed});
  b.set_origin(conv.origin);
  return spell_epilogue(b, pooled, conv.as<Conv>()->epilogue, conv.inputs, 1);
}

}  // namespace

bool reorder_pools(Graph& graph) {
  return graph.count<Pool>() > 0 &&
         rewrite(graph, [](Rewriter& b, const Node& node) -> std::optional<Values> {
           Found found;
           if (is_average(node)) found = pool_first(b, node);
           if (mixes_channels_only(b, node)) found = convolution_first(b, node);
           return found ? std::optional(Values{*found}) : std::nullopt;
         });
}

}  // namespace netlap
