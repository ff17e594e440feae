// Operators that tell attention where each token is.
#include <cmath>

#include "models/onnx/contrib/attend.h"
#include "models/onnx/contrib/contrib.h"

namespace netlap::onnx {
namespace {

/// How many pairs of each head are rotated.
int64_t pairs_of(const Composer& c) {
  const int64_t width = c.ranked(2, 2, 2).size(1);
  const int64_t size =
      bounded(c.site().integer("rotary_embedding_dim", 0), 0, 2 * width, "rotary_embedding_dim");
  return size > 0 ? size / 2 : width;
}

/// `look_up` turns a table [positions, pairs] into the values for each token of these heads.
template <class LookUp>
Items rotate_input(const Composer& c, LookUp look_up) {
  c.expect_default("is_packed_batching", 0);
  c.expect_default("scale", 1.0);
  const Expr x = c.ranked(0, 3, 4);
  const int64_t pairs = bounded(pairs_of(c), 1, INT32_MAX, "the width of cos_cache");
  const auto rotated = [&](const Expr& heads) {
    return rotate(heads, look_up(c[2].slice(1, 0, pairs), heads),
                  look_up(c.ranked(3, 2, 2).slice(1, 0, pairs), heads),
                  c.site().flag("interleaved"));
  };
  if (x.rank() == 4) return results({rotated(x)});
  const int64_t heads = c.site().integer("num_heads", 0) != 0
                            ? c.count("num_heads")
                            : std::max<int64_t>(x.size(2) / (2 * pairs), 1);
  return results({join_heads(rotated(split_heads(x, heads)))});
}

Items rotary_embedding(Builder& b, const Site& op) {
  const Composer c(
      b, op, 4,
      {"interleaved", "is_packed_batching", "num_heads", "rotary_embedding_dim", "scale"});
  const Expr given = c.ranked(1, 0, 2).cast(DType::I64);
  return rotate_input(c, [&](const Expr& table, const Expr& heads) {
    // A single number is the position of the first token.
    return table.take(given.rank() == 2 ? given : heads.positions(2) + given.reshape({1, 1}));
  });
}

/// A token has a position in time, height and width, and each pair follows one of the three.
Items multimodal_rotary_embedding(Builder& b, const Site& op) {
  const Composer c(b, op, 4,
                   {"interleaved", "is_packed_batching", "mrope_layout", "mrope_section",
                    "num_heads", "rotary_embedding_dim", "scale"});
  const Shape sections = sized(op.integers("mrope_section"), 3, "mrope_section");
  for (const int64_t size : sections) bounded(size, 0, INT32_MAX, "mrope_section");
  const bool in_turns = bounded(op.integer("mrope_layout", 0), 0, 1, "mrope_layout") == 1;
  Shape streams;
  for (int64_t i = 0, pairs = pairs_of(c); i < pairs; ++i) {
    const int64_t section = (i >= sections[0] ? 1 : 0) + (i >= sections[0] + sections[1] ? 1 : 0);
    streams.push_back(in_turns ? (i < 3 * sections[i % 3] ? i % 3 : 0) : section);
  }
  return rotate_input(c, [&](const Expr& table, const Expr& /*heads*/) {
    const Expr all = table.take(c.ranked(1, 3, 3));
    const Expr stream = c.integers(streams);
    return where(equal(stream, 0), all.take(0), where(equal(stream, 1), all.take(1), all.take(2)));
  });
}

Items gemma_rotary_embedding(Builder& b, const Site& op) {
  const Composer c(b, op, 5);
  const Expr angles = c.ranked(0, 3, 3).unsqueeze({1});
  const Expr cos = angles.apply("Cos").cast(c[1].dtype());
  const Expr sin = angles.apply("Sin").cast(c[1].dtype());
  return results({c[1] * cos + c[2] * sin, c[3] * cos + c[4] * sin});
}

/// T5's buckets: one for each short distance, and then ever wider ones up to `farthest`.
Shape distance_buckets(int64_t buckets, int64_t farthest) {
  const int64_t exact = buckets / 2;
  if (exact < 1 || farthest <= exact)
    fail("{} buckets do not suit max_distance {}", buckets, farthest);
  expect_table({farthest});
  Shape table;
  for (int64_t distance = 0; distance <= farthest; ++distance) {
    const auto logarithm = [&](int64_t x) {
      return std::log(static_cast<float>(std::max(x, exact)) / static_cast<float>(exact));
    };
    const float wide =
        logarithm(distance) / logarithm(farthest) * static_cast<float>(buckets - exact);
    table.push_back(distance < exact ? distance
                                     : std::min(exact + static_cast<int64_t>(wide), buckets - 1));
  }
  return table;
}

Items relative_position_bias(Builder& b, const Site& op) {
  const Composer c(b, op, 3, {"is_bidirectional", "max_distance"});
  // The table is declared as [buckets, heads], but its elements lie head by head.
  const Expr table = c.ranked(0, 2, 2).reshape({c[0].size(1), c[0].size(0)});
  const bool both_ways = op.flag("is_bidirectional");
  const int64_t buckets = table.size(1) / (both_ways ? 2 : 1);
  const int64_t farthest = c.count("max_distance");
  const Expr back = call("Range", {0, c.size_input(1), 1}).unsqueeze({1}) -
                    call("Range", {0, c.size_input(2), 1});
  const Expr distance = both_ways ? back.apply("Abs") : call("Max", {back, 0});
  Expr bucket =
      c.integers(distance_buckets(buckets, farthest)).take(call("Min", {distance, farthest}));
  if (both_ways) bucket = where(less(back, 0), bucket + buckets, bucket);
  return results({table.take(bucket, 1).unsqueeze({0})});
}

}  // namespace

Operators contrib_position_operators() {
  return {composed("com.microsoft.GemmaRotaryEmbedding", gemma_rotary_embedding),
          composed("com.microsoft.MRotaryEmbedding", multimodal_rotary_embedding, {2, 3}),
          composed("com.microsoft.RelativePositionBias", relative_position_bias),
          composed("com.microsoft.RotaryEmbedding", rotary_embedding, {2, 3})};
}

}  // namespace netlap::onnx
