#include "graph/passes/fold_quantization.h"

#include <algorithm>

#include "graph/ir/quantized.h"
#include "graph/ir/rewrite.h"
#include "graph/passes/match.h"
#include "graph/passes/move_quantization.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/quantize.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// Vector units and tensor cores multiply at least this many adjacent channels at once.
constexpr int64_t kFewestChannelsOfGroup = 4;
/// So many products of two 8-bit integers cannot overflow 32 bits.
constexpr int64_t kMostTerms = 1 << 16;

/// Empty if nothing keeps the node from being an 8-bit product.
std::string obstacle_to_folding(const Builder& b, const Node& node) {
  const Epilogue* epilogue = epilogue_of(node.op);
  if (!epilogue || !epilogue->empty()) return fmt::format("{} has no 8-bit form", node.op.name());
  const Node& x = b.producer(node.input(0));
  const Node& w = b.producer(node.input(1));
  if (!x.as<Dequantize>()) return "its input is not quantised to 8 bits";
  if (!w.as<Dequantize>()) return "its weights are not quantised to 8 bits";
  const bool is_fp8 = is_float(b.dtype(x.input(0)));
  if (is_fp8 != is_float(b.dtype(w.input(0)))) return "it mixes integers with 8-bit floats";
  if (is_fp8 && !(is_all_zero(b, x.input(2)) && is_all_zero(b, w.input(2)))) {
    return "its 8-bit floats have a zero point";
  }
  for (const size_t i : {1, 2}) {
    if (!is_constant_in_sums(node.op, 0, b.shape(x.input(i))) ||
        !is_constant_in_sums(node.op, 1, b.shape(w.input(i)))) {
      return "a scale varies along an axis that is summed over";
    }
  }
  const auto* conv = node.as<Conv>();
  const Shape& weight = w.types[0].shape;
  if (conv && conv->groups > 1 && weight[1] < kFewestChannelsOfGroup) {
    return "its groups have too few channels for 8-bit instructions";
  }
  const int64_t terms = conv ? element_count(weight) / weight[0] : x.types[0].shape.back();
  return terms > kMostTerms ? "its sums could overflow 32 bits" : "";
}

std::optional<Values> fold(Rewriter& b, const Node& node) {
  const auto is_dequantized = [&](Value input) { return b.producer(input).as<Dequantize>(); };
  if (!node.op.traits().uses_tensor_cores ||
      std::ranges::none_of(std::span(node.inputs).first(2), is_dequantized)) {
    return std::nullopt;
  }
  if (const std::string obstacle = obstacle_to_folding(b, node); !obstacle.empty()) {
    b.set_origin(node.origin.noted(std::string(kRunsInFloats) + obstacle));
    return b.emit_all(node.op, node.inputs);
  }
  const Values& x = b.producer(node.input(0)).inputs;
  const Values& w = b.producer(node.input(1)).inputs;
  const Value sums = is_float(b.dtype(x[0])) ? b.emit(bare_quantized(node.op), {x[0], w[0]})
                                             : integer_product(b, node.op, x[0], x[2], w[0], w[2]);
  const Value scale = b.mul(x[1], against_result(b, node.op, w[1]));
  return Values{b.cast(b.mul(b.cast(sums, DType::F32), scale), node.types[0].dtype)};
}

/// Spells out every conversion, or only those of constants.
bool spell_conversions(Graph& graph, bool all) {
  return rewrite(graph, [&](Rewriter& b, const Node& node) -> std::optional<Values> {
    const Values& in = node.inputs;
    if (in.empty() || !(all || b.is_constant(in[0]))) return std::nullopt;
    if (node.as<Quantize>()) return Values{spell_quantize(b, in[0], in[1], in[2])};
    if (!node.as<Dequantize>()) return std::nullopt;
    return Values{spell_dequantize(b, in[0], in[1], in[2], node.types[0].dtype)};
  });
}

}  // namespace

bool simulate_quantization(Graph& graph) { return spell_conversions(graph, true); }

bool fold_quantization(Graph& graph) {
  if (graph.count<Quantize>() + graph.count<Dequantize>() == 0) return false;
  if (is_trained(graph)) return simulate_quantization(graph);
  bool changed = move_quantization(graph);
  changed |= rewrite(graph, fold);
  return spell_conversions(graph, false) || changed;
}

}  // namespace netlap
