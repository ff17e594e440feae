// Norms, with the sums, lookups and activations that ONNX Runtime joins to them.
#include "models/onnx/contrib/contrib.h"
#include "models/onnx/contrib/integer_products.h"

namespace netlap::onnx {
namespace {

Attributes epsilon_of(const Site& op, float fallback) {
  return {{"epsilon", op.number("epsilon", fallback)}};
}

Expr inverse_root_mean_square(const Expr& x, int64_t axis, double epsilon) {
  const Expr wide = x.cast(widened(x.dtype()));
  const Axes axes = axis_range(to_axis(axis, x.rank()), x.rank());
  return 1 / ((wide * wide).reduce("ReduceMean", axes, true) + epsilon).apply("Sqrt");
}

/// ONNX Runtime had this operator in the default domain before the standard did.
Items early_layer_normalization(Builder& b, const Site& op) {
  const Composer c(b, op, 3, {"axis", "epsilon", "stash_type"});
  return results(call_all("LayerNormalization", {c[0], c[1], c.optional(2)}, 3, op.attributes()));
}

Items simplified_layer_normalization(Builder& b, const Site& op) {
  const Composer c(b, op, 2, {"axis", "epsilon", "stash_type"});
  const Expr y = call("RMSNormalization", {c[0], c[1]}, op.attributes());
  if (!op.wants(1)) return results({y});
  return results(
      {y, inverse_root_mean_square(c[0], op.integer("axis", -1), op.number("epsilon", 1e-5F))});
}

Items skip_layer_normalization(Builder& b, const Site& op) {
  const Composer c(b, op, 5, {"epsilon"});
  const Expr sum = c[0] + c.optional(4) + c[1];
  Exprs outputs =
      call_all("LayerNormalization", {sum, c[2], c.optional(3)}, 3, epsilon_of(op, 1e-12F));
  outputs.push_back(sum);
  return results(outputs);
}

Items skip_simplified_layer_normalization(Builder& b, const Site& op) {
  const Composer c(b, op, 4, {"epsilon"});
  const Expr sum = c[0] + c.optional(3) + c[1];
  const Expr y = call("RMSNormalization", {sum, c[2]}, epsilon_of(op, 1e-12F));
  if (!op.wants(1) && !op.wants(2)) return results({y, {}, {}, sum});
  const Expr inverse = inverse_root_mean_square(sum, -1, op.number("epsilon", 1e-12F));
  return results(
      {y, call("Expand", {c.number(0, inverse.dtype()), inverse.apply("Shape")}), inverse, sum});
}

/// `read(input, rows)` gives some rows of a table, or with no rows a whole vector, as real numbers.
template <class Read>
Items embed(const Composer& c, const Expr& given_positions, Read read) {
  const Expr words = c.ranked(0, 2, 2);
  Expr sum = read(2, words) + read(3, given_positions ? given_positions : words.positions(1));
  if (const Expr segments = c.optional(1)) sum = sum + read(4, segments);
  const Expr y = call("LayerNormalization", {sum, read(5, Expr()), read(6, Expr())},
                      epsilon_of(c.site(), 1e-12F));
  const Expr mask = c.optional(7);
  const Expr lengths = mask ? equal(mask, 1).cast(DType::I32).reduce("ReduceSum", {1}, false)
                            : c.number(0, DType::I32).expand({words.length(0)});
  return results({y, lengths, sum});
}

Items embed_layer_normalization(Builder& b, const Site& op) {
  const Composer c(b, op, 9, {"epsilon", "mask_index_type"});
  bounded(op.integer("mask_index_type", 1), 0, 1, "mask_index_type");
  return embed(c, c.optional(8), [&](size_t input, const Expr& rows) {
    return rows ? c[input].take(rows) : c[input];
  });
}

Items quantized_embed_layer_normalization(Builder& b, const Site& op) {
  const Composer c(b, op, 18, {"epsilon"});
  return embed(c, {}, [&](size_t input, const Expr& rows) {
    return Quantized{rows ? c[input].take(rows) : c[input], c[input + 6], c[input + 11]}.real();
  });
}

Expr silu(const Expr& x) { return x * x.apply("Sigmoid"); }

Items gated_rms_norm(Builder& b, const Site& op) {
  const Composer c(b, op, 3, {"epsilon"});
  const Expr x = c.ranked(0, 1, kMostAxes - 1).cast(DType::F32);
  Operands by_head(x.rank() - 1, 0);
  by_head.insert(by_head.end(), {-1, c.ranked(1, 1, 1).size(0)});
  const Expr y =
      call("RMSNormalization", {x.reshape(by_head), c[1].cast(DType::F32)}, epsilon_of(op, 1e-5F));
  const Expr gated = call("Reshape", {y, x.apply("Shape")}) * silu(c[2].cast(DType::F32));
  return results({gated.cast(c[0].dtype())});
}

Expr normalize_groups(const Composer& c, const Expr& x) {
  const Site& op = c.site();
  const bool is_last = op.flag("channels_last", true);
  Attributes attributes = epsilon_of(op, 1e-5F);
  attributes["num_groups"] = c.count("groups");
  Expr y = call("GroupNormalization", {is_last ? x.channels_first() : x, c[1], c[2]}, attributes);
  if (bounded(op.integer("activation"), 0, 1, "activation") == 1) y = silu(y);
  return is_last ? y.channels_last() : y;
}

Items group_norm(Builder& b, const Site& op) {
  const Composer c(b, op, 3, {"activation", "channels_last", "epsilon", "groups"});
  return results({normalize_groups(c, c.ranked(0, 4, 4))});
}

Items skip_group_norm(Builder& b, const Site& op) {
  const Composer c(b, op, 5, {"activation", "channels_last", "epsilon", "groups"});
  c.expect_default("channels_last", 1);
  const Expr skip = c[3].rank() == 2 ? c[3].unsqueeze({1, 2}) : c[3];
  const Expr sum = c.ranked(0, 4, 4) + c.optional(4) + skip;
  return results({normalize_groups(c, sum), sum});
}

}  // namespace

Operators contrib_normalization_operators() {
  return {
      composed("LayerNormalization", early_layer_normalization),
      composed("SimplifiedLayerNormalization", simplified_layer_normalization),
      composed("com.microsoft.EmbedLayerNormalization", embed_layer_normalization),
      composed("com.microsoft.GatedRMSNorm", gated_rms_norm),
      composed("com.microsoft.GroupNorm", group_norm),
      composed("com.microsoft.QEmbedLayerNormalization", quantized_embed_layer_normalization,
               {8, 9, 10, 11, 12}),
      composed("com.microsoft.SkipGroupNorm", skip_group_norm),
      composed("com.microsoft.SkipLayerNormalization", skip_layer_normalization),
      composed("com.microsoft.SkipSimplifiedLayerNormalization",
               skip_simplified_layer_normalization),
  };
}

}  // namespace netlap::onnx
