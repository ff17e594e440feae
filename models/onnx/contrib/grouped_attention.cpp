// GroupQueryAttention, as onnxruntime-genai's builder writes it. Each sequence of a batch has its
// own length, which is data, and its new keys and values are written right after its old ones.
#include <cmath>

#include "models/onnx/contrib/attend.h"
#include "models/onnx/contrib/contrib.h"
#include "models/onnx/padding/masks.h"

namespace netlap::onnx {
namespace {

/// Where the new tokens lie in their sequences.
struct Placement {
  Expr total;  ///< the scalar length of the longest sequence, with its new tokens
  Expr start;  ///< [batch or 1, 1]: how many tokens came before them
  Expr end;    ///< [batch, 1]: the sequence's length. A prompt may be padded beyond it
};

Placement placement_of(const Composer& c, const Expr& query) {
  const Expr total = c.size_input(6);
  const Expr count = query.length(2);
  const Expr end = c.ranked(5, 1, 2).cast(DType::I64).reshape({-1, 1}) + 1;
  if (holds(less(total, count))) fail("total_sequence_length is less than the number of queries");
  const bool is_prompt = holds(equal(total, count));
  return {total, is_prompt ? c.integers({0}).unsqueeze({0}) : end - count, end};
}

/// Attention would mask the cache's padding next. Doing so here saves storing it twice.
Expr with_zero_padding(const Expr& cache) {
  if (!cache.item().dynamic) return cache;
  Padder& p = *cache.composer().site().padder();
  const Sizes shape = p.shape(cache.item());
  const Value value = masked(p, {cache.item().tensor, shape}, {2}, 0);
  p.note_zeros(value, 2, shape[2]);
  return {cache.composer(), p.padded(value, shape)};
}

/// Each sequence's old entries, its new ones, and zeros. A past that has room for all, as a buffer
/// of the greatest length has, keeps its size.
Expr updated_cache(const Expr& past, const Expr& added, const Placement& place) {
  const Expr count = added.length(2);
  if (!past || past.has_size(2, 0)) {
    if (holds(equal(place.total, count))) return added;
    fail("total_sequence_length exceeds the number of queries, but there is no past");
  }
  if (past.rank() != 4) fail("a past key or value must have 4 axes, but has {}", past.rank());
  Expr old = past;
  if (holds(less(past.length(2), place.total))) {
    if (holds(less(past.length(2) + count, place.total))) {
      fail("total_sequence_length exceeds the past and the new tokens together");
    }
    old = concat({past, added}, 2);
    if (!holds(equal(old.length(2), place.total))) old = old.slice(2, 0, place.total);
  }
  const Expr offsets = (old.positions(2) - place.start).unsqueeze({1, 3});
  Expr placed = added;
  if (!added.has_size(2, 1)) {
    const Expr sources = call("Min", {call("Max", {offsets, 0}), count - 1});
    const Operands shape = {added.length(0), added.size(1), 1, added.size(3)};
    placed = call("GatherElements", {added, sources.expand(shape)}, {{"axis", 2}});
  }
  return with_zero_padding(where(less(offsets, 0), old, where(less(offsets, count), placed, 0)));
}

/// [batch, 1, queries, keys].
Expr visible_keys(const Site& op, const Expr& query, const Expr& key, const Placement& place) {
  const Expr keys = key.positions(2);
  const Expr own_ends = query.positions(2) + place.start + 1;
  const Expr ends = op.flag("causal", true) ? call("Min", {own_ends, place.end}) : place.end;
  const Expr visible = less(keys, ends.unsqueeze({1, 3}));
  const int64_t window = op.integer("local_window_size", -1);
  if (window < 0) return visible;
  const int64_t width = bounded(window, 1, INT32_MAX, "local_window_size");
  return call("And", {visible, less((ends - width).unsqueeze({1, 3}), keys + 1)});
}

Expr sink_of(const Composer& c, const Expr& query) {
  if (const Expr given = c.optional(11)) return given;
  if (c.site().integer("smooth_softmax", 0) != 1) return {};
  return c.number(0, query.dtype()).expand({query.size(1)});
}

Exprs heads_of(const Composer& c) {
  const int64_t heads = c.count("num_heads");
  const int64_t shared = c.count("kv_num_heads");
  if (c.optional(1)) {
    return {split_heads(c[0], heads), split_heads(c[1], shared), split_heads(c[2], shared)};
  }
  return call_all("Split",
                  {split_heads(c[0], heads + 2 * shared), c.integers({heads, shared, shared})}, 3,
                  {{"axis", 1}});
}

Items group_query_attention(Builder& b, const Site& op) {
  const Composer c(
      b, op, 16,
      {"causal", "do_rotary", "k_quant_type", "kv_cache_bit_width", "kv_num_heads",
       "local_window_size", "num_heads", "qk_norm_epsilon", "qk_output", "rotary_interleaved",
       "scale", "sliding_window_cache", "smooth_softmax", "softcap", "v_quant_type"});
  c.expect_default("k_quant_type", "NONE");
  c.expect_default("v_quant_type", "NONE");
  c.expect_default("sliding_window_cache", 0);
  c.refuse_input(12, "k_scale");
  c.refuse_input(13, "v_scale");
  Exprs heads = heads_of(c);
  const Placement place = placement_of(c, heads[0]);
  if (!holds(equal(heads[0].length(2), heads[1].length(2)))) {
    fail("a key whose length is not that of the query is not supported");
  }
  for (size_t i = 0; i < 2; ++i) {
    if (const Expr gain = c.optional(14 + i)) {
      heads[i] = call("RMSNormalization", {heads[i], gain},
                      {{"epsilon", op.number("qk_norm_epsilon", 1e-6F)}});
    }
    if (!op.flag("do_rotary")) continue;
    const Expr positions = op.has(9) ? c.ranked(9, 2, 2) : heads[0].positions(2) + place.start;
    heads[i] = rotate(heads[i], c.ranked(7, 2, 2).take(positions),
                      c.ranked(8, 2, 2).take(positions), op.flag("rotary_interleaved"));
  }
  const Expr& query = heads[0];
  const Expr present_key = updated_cache(c.optional(3), heads[1], place);
  const Expr present_value = updated_cache(c.optional(4), heads[2], place);

  const bool has_room = !holds(equal(present_key.length(2), place.total));
  const Expr key = has_room ? present_key.slice(2, 0, place.total) : present_key;
  const Expr value = has_room ? present_value.slice(2, 0, place.total) : present_value;
  Expr bias = bias_from(visible_keys(op, query, key, place), -HUGE_VAL, query.dtype());
  if (op.has(10)) bias = bias + c.ranked(10, 4, 4).slice(3, 0, place.total);
  const Attended attended = attend(
      query, key, value, {op.number("scale", 0), op.number("softcap", 0), bias, sink_of(c, query)});
  const int64_t shown = bounded(op.integer("qk_output", 0), 0, 2, "qk_output");
  if (shown == 1) fail("qk_output = 1 is not supported");
  return results({attended.output, present_key, present_value, attended.weights});
}

}  // namespace

Operators contrib_grouped_attention_operators() {
  return {composed("com.microsoft.GroupQueryAttention", group_query_attention, {7, 8})};
}

}  // namespace netlap::onnx
