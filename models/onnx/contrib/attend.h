#pragma once

#include "models/onnx/contrib/composer.h"

// What the attention operators share. Heads are laid out as [batch, heads, length, size].
namespace netlap::onnx {

/// From [batch, length, heads * size].
Expr split_heads(const Expr& x, int64_t heads);
Expr join_heads(const Expr& x);

/// A bias that is 0 where `visible`, and `filler` elsewhere.
Expr bias_from(const Expr& visible, double filler, DType dtype);

struct Scoring {
  double scale = 0;    ///< 0 for the inverse root of the head size
  double softcap = 0;  ///< if positive, the bound that a tanh puts on the scores
  Expr bias;           ///< broadcasts to [batch, heads, queries, keys]
  Expr sink;           ///< [heads]: a further score in each softmax, which has no value
};

struct Attended {
  Expr output;   ///< [batch, queries, heads * size]
  Expr scores;   ///< as the softmax takes them
  Expr weights;  ///< as it gives them
};

/// Adjacent heads of `query` may share one of `key` and `value`.
Attended attend(const Expr& query, const Expr& key, const Expr& value, const Scoring& scoring);

/// Rotary position embedding of the leading elements of each head. `cos` and `sin` are
/// [batch or 1, length, pairs].
Expr rotate(const Expr& x, const Expr& cos, const Expr& sin, bool interleaved);

}  // namespace netlap::onnx
