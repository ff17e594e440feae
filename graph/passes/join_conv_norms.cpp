#include "graph/passes/join_conv_norms.h"

#include "graph/ir/rewrite.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/norm.h"

namespace netlap {
namespace {

/// The gain spans the forward and the backward pass, so no race can measure it. These are an
/// H100's rates; their ratios are much the same on other cards.
bool pays(const TensorType& x, const TensorType& w) {
  const auto inputs = static_cast<double>(w.shape[1]);
  const auto outputs = static_cast<double>(w.shape[0]);
  const double positions = static_cast<double>(x.count()) / inputs;
  if (x.count() / w.shape[1] % 8 != 0) return false;  // `channel_products` needs equal parts
  // Five or six passes over the result go, and four over x come.
  const double saved = 2 * positions * (5 * outputs - 4 * inputs) / 3e12;
  const double launches = 40e-6;
  return saved > launches + inputs * inputs * (4 * positions / 400e12 + 2 * outputs / 15e12);
}

std::optional<Values> join(Rewriter& b, const Node& node) {
  const auto* norm = node.as<Norm>();
  const Node* source = norm ? b.sole_producer<Conv>(node.input(0)) : nullptr;
  if (!source) return std::nullopt;
  const Conv& conv = *source->as<Conv>();
  const TensorType& x = b.type(source->input(0));
  const TensorType& w = b.type(source->input(1));
  const ConvNorm joined{norm->epsilon};
  if (!is_16_bit_float(x.dtype) || !norm->centered || norm->axes != joined.norm(x.rank()).axes ||
      b.type(node.input(1)) != node.types[1] || b.type(node.input(2)) != node.types[1] ||
      conv.groups > 1 || conv.window != Window::plain(x.rank() - 2) || conv.epilogue.residual ||
      conv.epilogue.activation || element_count(spatial(w.shape)) > 1 ||
      w.shape[0] < 3 * w.shape[1] || w.shape[0] % 8 != 0 || w.shape[1] % 8 != 0 || !pays(x, w)) {
    return std::nullopt;
  }
  b.absorb(*source);
  Values results =
      b.emit_all(joined, {source->input(0), source->input(1), node.input(1), node.input(2)});
  if (conv.epilogue.bias) {  // it moves the mean, and so nothing else
    const Value bias = b.widen(source->input(Epilogue::bias_input()));
    results[1] = b.add(results[1], b.reshape(bias, node.types[1].shape));
  }
  return results;
}

}  // namespace

bool join_conv_norms(Graph& graph) { return rewrite(graph, join); }

}  // namespace netlap
