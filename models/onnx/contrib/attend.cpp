#include "models/onnx/contrib/attend.h"

#include <cmath>

namespace netlap::onnx {
namespace {

Expr repeat_heads(const Expr& x, int64_t times) {
  if (times == 1) return x;
  return x.unsqueeze({2})
      .expand({1, 1, times, 1, 1})
      .reshape({0, x.size(1) * times, x.length(2), x.size(3)});
}

Expr softmax(const Expr& scores, const Expr& sink) {
  if (!sink) return scores.apply("Softmax");
  const Expr column = sink.expand({scores.length(0), scores.length(1), scores.length(2), 1});
  return concat({column, scores}, 3).apply("Softmax").slice(3, 1, INT64_MAX);
}

}  // namespace

Expr split_heads(const Expr& x, int64_t heads) {
  if (x.rank() != 3) fail("heads are split from a tensor of 3 axes, but it has {}", x.rank());
  if (x.size(2) % heads != 0) fail("{} channels do not make {} heads", x.size(2), heads);
  return x.reshape({0, 0, heads, x.size(2) / heads}).transpose({0, 2, 1, 3});
}

Expr join_heads(const Expr& x) {
  return x.transpose({0, 2, 1, 3}).reshape({0, 0, x.size(1) * x.size(3)});
}

Expr bias_from(const Expr& visible, double filler, DType dtype) {
  return where(visible, 0, visible.composer().number(filler, dtype));
}

Attended attend(const Expr& query, const Expr& key, const Expr& value, const Scoring& scoring) {
  const int64_t heads = query.size(1);
  const int64_t shared = key.size(1);
  if (shared < 1 || heads % shared != 0) fail("{} heads cannot share {} of keys", heads, shared);
  // With one query, the heads of a group become rows, so that the cache is read where it lies.
  const bool as_rows = shared < heads && query.has_size(2, 1);
  const auto grouped = [&](const Expr& x) {
    return as_rows && x && !x.has_size(1, 1) ? x.reshape({0, shared, heads / shared, 0}) : x;
  };
  const auto ungrouped = [&](const Expr& x) { return as_rows ? x.reshape({0, heads, 1, 0}) : x; };
  const int64_t repeats = as_rows ? 1 : heads / shared;

  const double scale =
      scoring.scale != 0 ? scoring.scale : 1 / std::sqrt(static_cast<double>(query.size(3)));
  Expr scores =
      call("MatMul", {grouped(query), repeat_heads(key, repeats).transpose({0, 1, 3, 2})}) * scale;
  if (scoring.softcap > 0) scores = (scores / scoring.softcap).apply("Tanh") * scoring.softcap;
  scores = scores + grouped(scoring.bias);
  const Expr sink = scoring.sink ? scoring.sink.reshape({1, heads, 1, 1}) : Expr();
  const Expr weights = softmax(scores, grouped(sink));
  const Expr output = call("MatMul", {weights, repeat_heads(value, repeats)});
  return {join_heads(ungrouped(output)), ungrouped(scores), ungrouped(weights)};
}

Expr rotate(const Expr& x, const Expr& cos, const Expr& sin, bool interleaved) {
  const int64_t pairs = cos.size(-1);
  const int64_t size = x.size(3);
  if (2 * pairs > size) fail("{} pairs cannot be rotated in a head of {}", pairs, size);
  const Expr c = cos.unsqueeze({1}).cast(x.dtype());
  const Expr s = sin.unsqueeze({1}).cast(x.dtype());
  const Expr real = interleaved ? x.slice(3, 0, 2 * pairs, 2) : x.slice(3, 0, pairs);
  const Expr imaginary = interleaved ? x.slice(3, 1, 2 * pairs, 2) : x.slice(3, pairs, 2 * pairs);
  Operands parts = {real * c - imaginary * s, imaginary * c + real * s};
  if (interleaved) {
    for (Operand& part : parts) part = std::get<Expr>(part).unsqueeze({4});
    parts = {concat(parts, 4).reshape({0, 0, 0, 2 * pairs})};
  }
  if (2 * pairs < size) parts.emplace_back(x.slice(3, 2 * pairs, size));
  return concat(parts, 3);
}

}  // namespace netlap::onnx
