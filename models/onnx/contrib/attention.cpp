// The attention operators that ONNX Runtime's transformer optimiser writes.
#include <cmath>

#include "models/onnx/contrib/attend.h"
#include "models/onnx/contrib/contrib.h"
#include "models/onnx/contrib/integer_products.h"

namespace netlap::onnx {
namespace {

/// Which keys a mask lets through, in a shape that broadcasts to the scores'. A vector holds each
/// sequence's end; one of twice the batch has the starts after those.
Expr visible_keys(const Expr& mask, const Expr& key) {
  if (mask.rank() == 2) return less(0, mask).unsqueeze({1, 2});
  if (mask.rank() == 3) return less(0, mask).unsqueeze({1});
  if (mask.rank() != 1) fail("a mask of {} axes is not supported", mask.rank());
  const Expr batch = key.length(0);
  const Expr bounds = mask.cast(DType::I64).unsqueeze({1, 2, 3});
  if (holds(equal(mask.length(0), batch))) return less(key.positions(2), bounds);
  if (!holds(equal(mask.length(0), batch * 2))) {
    fail("a mask vector that is not as long as the batch, or twice as long, is not supported");
  }
  return call("And", {less(key.positions(2), bounds.slice(0, 0, batch)),
                      less(bounds.slice(0, batch, INT64_MAX), key.positions(2) + 1)});
}

struct Heads {
  Expr query;
  Expr key;
  Expr value;
};

/// Appends the keys and values to those of the past, if there are any, and attends to them all.
Attended attend_with_past(const Composer& c, Heads& heads, const Expr& past_key,
                          const Expr& past_value, const Expr& mask, Expr bias) {
  const Site& op = c.site();
  const DType dtype = heads.query.dtype();
  const Expr queries = heads.query.length(2);
  // ONNX Runtime lets a single query see all keys.
  const bool causal = op.flag("unidirectional") &&
                      (holds(equal(queries, heads.key.length(2))) || holds(less(1, queries)));
  if (past_key || past_value) {
    heads.key = concat({past_key, heads.key}, 2);
    heads.value = concat({past_value, heads.value}, 2);
  }
  if (bias && bias.rank() != 4) fail("attention_bias must have 4 axes, but has {}", bias.rank());
  if (mask) {
    const double filler = op.number("mask_filter_value", -10000);
    bias = bias + bias_from(visible_keys(mask, heads.key), std::max(filler, range_of(dtype).lowest),
                            dtype);
  }
  if (causal) {
    const Expr ends = heads.query.positions(2) + 1 + (past_key ? past_key.length(2) : Expr());
    bias =
        bias + bias_from(less(heads.key.positions(2), ends.unsqueeze({0, 1, 3})), -HUGE_VAL, dtype);
  }
  return attend(heads.query, heads.key, heads.value,
                {.scale = op.number("scale", 0), .bias = bias});
}

/// `packed` holds the queries, keys and values side by side, and `past` is [2, batch, ...].
Items attend_packed(const Composer& c, const Expr& packed, const Expr& past, const Expr& mask,
                    const Expr& bias) {
  c.expect_default("do_rotary", 0);
  c.expect_default("past_present_share_buffer", 0);
  const int64_t count = c.count("num_heads");
  const Shape widths = sized(c.site().integers("qkv_hidden_sizes", Shape(3, packed.size(2) / 3)), 3,
                             "qkv_hidden_sizes");
  const Exprs parts = call_all("Split", {packed, c.integers(widths)}, 3, {{"axis", 2}});
  Heads heads{split_heads(parts[0], count), split_heads(parts[1], count),
              split_heads(parts[2], count)};
  const Attended attended = attend_with_past(c, heads, past ? past.take(0) : Expr(),
                                             past ? past.take(1) : Expr(), mask, bias);
  if (!c.site().wants(1)) return results({attended.output});
  return results(
      {attended.output, concat({heads.key.unsqueeze({0}), heads.value.unsqueeze({0})}, 0)});
}

Items attention(Builder& b, const Site& op) {
  const Composer c(b, op, 7,
                   {"do_rotary", "mask_filter_value", "num_heads", "past_present_share_buffer",
                    "qkv_hidden_sizes", "rotary_embedding_dim", "scale", "unidirectional"});
  c.refuse_input(6, "past_sequence_length");
  const Expr packed = call("MatMul", {c.ranked(0, 3, 3), c.ranked(1, 2, 2)}) + c.optional(2);
  return attend_packed(c, packed, c.optional(4), c.optional(3), c.optional(5));
}

Items quantized_attention(Builder& b, const Site& op) {
  const Composer c(b, op, 9,
                   {"do_rotary", "mask_filter_value", "num_heads", "past_present_share_buffer",
                    "scale", "unidirectional"});
  const Expr packed = multiply_integers({c.ranked(0, 3, 3), c[3], c.optional(6)},
                                        {c.ranked(1, 2, 2), c[4], c.optional(7)});
  return attend_packed(c, packed + c[2], c.optional(8), c.optional(5), {});
}

/// The heads from any of MultiHeadAttention's layouts, with the bias added.
Heads heads_of(const Composer& c) {
  const int64_t count = c.count("num_heads");
  const auto unpacked = [](const Expr& x, int64_t part) {
    return x.take(part, 3).reshape({0, 0, x.size(2) * x.size(4)});
  };
  Exprs parts;
  if (c[0].rank() == 5) {
    parts = {unpacked(c[0], 0), unpacked(c[0], 1), unpacked(c[0], 2)};
  } else if (c[1].rank() == 5) {
    parts = {c[0], unpacked(c[1], 0), unpacked(c[1], 1)};
  } else {
    parts = {c[0], c[1], c[2]};
  }
  const Expr bias = c.optional(3);
  int64_t offset = 0;
  for (Expr& part : parts) {
    // Keys and values that already come by head are a cache, and include their bias.
    if (offset > 0 && part.rank() == 4) continue;
    const int64_t width = part.size(-1);
    part = split_heads(bias ? part + bias.slice(0, offset, offset + width) : part, count);
    offset += width;
  }
  return {parts[0], parts[1], parts[2]};
}

Items multi_head_attention(Builder& b, const Site& op) {
  const Composer c(b, op, 10, {"mask_filter_value", "num_heads", "scale", "unidirectional"});
  c.refuse_input(8, "past_sequence_length");
  c.refuse_input(9, "cache_indirection");
  Heads heads = heads_of(c);
  const Attended attended =
      attend_with_past(c, heads, c.optional(6), c.optional(7), c.optional(4), c.optional(5));
  return results({attended.output, heads.key, heads.value, attended.scores});
}

}  // namespace

Operators contrib_attention_operators() {
  return {composed("com.microsoft.Attention", attention),
          composed("com.microsoft.MultiHeadAttention", multi_head_attention),
          composed("com.microsoft.QAttention", quantized_attention, {3, 4})};
}

}  // namespace netlap::onnx
