#include "graph/passes/grouped_heads.h"

#include <numeric>

#include "ops/primitives/views.h"

namespace netlap {
namespace {

/// How many adjacent heads of `x` are equal, as far as its last few nodes show.
int64_t repeats_in(const Builder& b, Value x, int depth = 4) {
  const Node& node = b.producer(x);
  const Shape& shape = b.shape(x);
  if (b.shape(b.unbroadcast(x))[1] == 1) return shape[1];
  if (node.as<Reshape>()) {
    const Shape& split = b.shape(node.input(0));
    const bool merges_heads =
        split.size() == 5 && split[0] == shape[0] && split[3] == shape[2] && split[4] == shape[3];
    return merges_heads && b.shape(b.unbroadcast(node.input(0)))[2] == 1 ? split[2] : 1;
  }
  if (!node.as<Pointwise>() || depth == 0) return 1;
  int64_t common = 0;
  for (const Value input : node.inputs) common = std::gcd(common, repeats_in(b, input, depth - 1));
  return common;
}

/// One head for each group of `repeats`, which divides `repeats_in(x)`.
Value one_of_each(Builder& b, Value x, int64_t repeats) {
  const Node& node = b.producer(x);
  Shape shape = b.shape(x);
  shape[1] /= repeats;
  if (b.shape(b.unbroadcast(x))[1] == 1) return b.broadcast(b.unbroadcast(x), shape);
  if (node.as<Reshape>()) {
    return b.reshape(b.slice(node.input(0), 2, 0, b.shape(node.input(0))[2] / repeats), shape);
  }
  Values inputs;
  for (const Value input : node.inputs) inputs.push_back(one_of_each(b, input, repeats));
  const Origin reader = b.origin();
  b.set_origin(node.origin);
  const Value result = b.emit(node.op, inputs);
  b.set_origin(reader);
  return result;
}

}  // namespace

void undo_repeated_heads(Builder& b, Value& keys, Value& values) {
  const int64_t repeats = std::gcd(repeats_in(b, keys), repeats_in(b, values));
  if (repeats == 1) return;
  keys = one_of_each(b, keys, repeats);
  values = one_of_each(b, values, repeats);
}

}  // namespace netlap
