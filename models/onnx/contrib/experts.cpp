// Mixtures of experts. A plan is static, so every expert works on every token, and the routing
// decides only the weights with which their results are added.
#include <cmath>

#include "models/onnx/contrib/composer.h"
#include "models/onnx/contrib/contrib.h"
#include "models/onnx/contrib/packed_weights.h"

namespace netlap::onnx {
namespace {

struct Layer {
  Expr weights;  ///< [experts, outputs, inputs]
  Expr bias;     ///< [experts, outputs], or nothing

  /// To [experts, tokens, outputs].
  Expr operator()(const Expr& x) const {
    return call("MatMul", {x, weights.transpose({0, 2, 1})}) +
           (bias ? bias.unsqueeze({1}) : Expr());
  }
};

Expr swiglu(const Site& op, Expr gate, Expr linear) {
  if (const double limit = op.number("swiglu_limit", HUGE_VAL); std::isfinite(limit)) {
    gate = call("Min", {gate, limit});
    linear = call("Clip", {linear, -limit, limit});
  }
  return gate * (gate * op.number("activation_alpha", 1)).apply("Sigmoid") *
         (linear + op.number("activation_beta", 0));
}

/// `second` is the result of the layer that the activation gates, if there is such a layer.
Expr activate(const Site& op, const Expr& first, const Expr& second) {
  const std::string_view kind =
      op.choice("activation_type", {"relu", "gelu", "identity", "silu", "swiglu"});
  if (kind == "swiglu") {
    if (second) return swiglu(op, first, second);
    const int64_t width = first.size(2);
    if (bounded(op.integer("swiglu_fusion", 0), 0, 2, "swiglu_fusion") == 2) {
      return swiglu(op, first.slice(2, 0, width / 2), first.slice(2, width / 2, width));
    }
    return swiglu(op, first.slice(2, 0, width, 2), first.slice(2, 1, width, 2));
  }
  Expr y = first;
  if (kind == "relu") y = first.apply("Relu");
  if (kind == "gelu") y = first.apply("Gelu", {{"approximate", "tanh"}});
  if (kind == "silu") y = first * first.apply("Sigmoid");
  return second ? y * second : y;
}

Items mix(const Composer& c, const Layer& up, const Layer& down, const Layer& gated,
          bool normalizes) {
  const Site& op = c.site();
  c.expect_default("use_sparse_mixer", 0);
  const Expr x = c.ranked(0, 2, 3).reshape({-1, c[0].size(-1)});
  const Expr logits = c.ranked(1, 2, 2).cast(DType::F32);
  const Expr best = call_all("TopK", {logits, c.integers({c.count("k", 1)})}, 2)[1];
  const Expr matches = equal(best.unsqueeze({2}), logits.positions(1)).cast(DType::U8);
  const Expr is_chosen = less(0, matches.reduce("ReduceMax", {1}, false));
  const Expr shares = (normalizes ? where(is_chosen, logits, -HUGE_VAL) : logits).apply("Softmax");

  const auto by_expert = [](const Expr& per_token) {
    return per_token.transpose({1, 0}).unsqueeze({2});
  };
  const Expr all = down(activate(op, up(x), gated.weights ? gated(x) : Expr()));
  // An expert that was not chosen may have overflowed, so it is selected out and not multiplied.
  const Expr terms = where(by_expert(is_chosen), all * by_expert(shares).cast(x.dtype()), 0);
  return results({call("Reshape", {terms.reduce("ReduceSum", {0}, false), c[0].apply("Shape")})});
}

Items mixture(Builder& b, const Site& op) {
  const Composer c(
      b, op, 8,
      {"activation_alpha", "activation_beta", "activation_type", "k", "normalize_routing_weights",
       "swiglu_fusion", "swiglu_limit", "use_sparse_mixer"});
  return mix(c, {c.ranked(2, 3, 3), c.optional(3)}, {c.ranked(4, 3, 3), c.optional(5)},
             {c.optional(6), c.optional(7)}, op.flag("normalize_routing_weights"));
}

Layer quantized_layer(const Composer& c, size_t index) {
  const Site& op = c.site();
  const size_t first = 2 + 3 * index;
  if (index == 2 && !op.has(first)) return {};
  const Expr codes = c.ranked(first, 3, 3);
  const int64_t bits = bounded(op.integer("expert_weight_bits", 4), 1, 8, "expert_weight_bits");
  PackedWeights w{codes.size(0) * codes.size(1), codes.size(2) * 8 / bits, bits};
  const bool by_row = c.ranked(first + 1, 2, 3).rank() == 2;
  if (by_row) c.refuse_input(11 + index, "zero points without a block_size");
  w.block = by_row ? std::max<int64_t>(w.columns, 1) : c.count("block_size");
  w.codes = c.stored(first);
  w.scales = c.stored(first + 1);
  if (op.has(11 + index)) w.zeros = c.stored(11 + index);
  const Expr weights = c.constant(dequantized(w)).cast(c[0].dtype());
  return {weights.reshape({codes.size(0), codes.size(1), w.columns}), c.optional(first + 2)};
}

Items quantized_mixture(Builder& b, const Site& op) {
  const Composer c(b, op, 15,
                   {"activation_alpha", "activation_beta", "activation_type", "block_size",
                    "expert_weight_bits", "k", "normalize_routing_weights", "quant_type",
                    "swiglu_fusion", "swiglu_limit", "use_sparse_mixer", "weights_prepacked"});
  c.expect_default("quant_type", "int");
  if (op.integer("weights_prepacked", 0) > 0) fail("weights_prepacked = 1 is not supported");
  c.refuse_input(14, "router_weights");
  return mix(c, quantized_layer(c, 0), quantized_layer(c, 1), quantized_layer(c, 2),
             op.flag("normalize_routing_weights"));
}

}  // namespace

Operators contrib_expert_operators() {
  return {composed("com.microsoft.MoE", mixture),
          composed("com.microsoft.QMoE", quantized_mixture, {3, 6, 9})};
}

}  // namespace netlap::onnx
