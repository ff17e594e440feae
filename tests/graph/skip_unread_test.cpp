#include "graph/passes/skip_unread.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "graph/ir/builder.h"
#include "graph/passes/tensor_part.h"
#include "ops/primitives/attention.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/norm.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

Value weight(Builder& b, const Shape& shape) {
  return b.constant(random_uniform({DType::F32, shape}, b.graph().size()));
}

Value linear(Builder& b, Value x, int64_t width) {
  return b.matmul(x, weight(b, {b.shape(x).back(), width}));
}

Value layer_norm(Builder& b, Value x) {
  Shape along(b.rank(x), 1);
  along.back() = b.shape(x).back();
  return b.emit(Norm{{b.rank(x) - 1}}, {x, weight(b, along), weight(b, along)});
}

/// Of 3 sequences of 10 tokens. Its last product takes them as 30 rows.
Value encoder_layer(Builder& b, bool causal = false) {
  const Value x = b.input("x", {DType::F32, {3, 10, 8}});
  const auto heads = [&] { return b.swap_axes(b.reshape(linear(b, x, 8), {3, 10, 2, 4}), 1, 2); };
  const Value bias = b.input("bias", {DType::F32, {3, 1, 10, 10}});
  const Value mixed =
      b.emit(Attention{.causal = causal, .biased = true}, {heads(), heads(), heads(), bias});
  const Value y = layer_norm(b, b.add(x, b.reshape(b.swap_axes(mixed, 1, 2), {3, 10, 8})));
  return b.reshape(b.relu(linear(b, b.reshape(y, {30, 8}), 16)), {3, 10, 16});
}

Shape rows_of_products(const Graph& graph) {
  Shape rows;
  for (const Node& node : graph.nodes) {
    if (node.as<MatMul>()) rows.push_back(node.types[0].count() / node.types[0].shape.back());
  }
  return rows;
}

void expect_equal_numbers(const Graph& after, const Graph& before) {
  verify(after);
  const std::vector<Tensor> inputs = test::random_inputs(before);
  const std::vector<Tensor> found = test::interpret(after, inputs);
  const std::vector<Tensor> expected = test::interpret(before, inputs);
  for (size_t i = 0; i < found.size(); ++i) {
    EXPECT_LT(relative_error(found[i], expected[i]), 1e-5) << to_string(before);
  }
}

Graph reading(const Shape& tokens, bool causal = false) {
  Builder b;
  const Value y = encoder_layer(b, causal);
  for (const int64_t token : tokens) b.output("", b.slice(y, 1, token, 1));
  return std::move(b).finish();
}

TEST(SkipUnread, ComputesOnlyTheTokensThatAreRead) {
  const std::vector<std::pair<Graph, Shape>> cases = {{reading({0}), {3, 30, 30, 3}},
                                                      {reading({2, 7}), {6, 30, 30, 6}},
                                                      {reading({9}, true), {30, 30, 30, 3}}};
  for (const auto& [before, rows] : cases) {
    Graph after = before;
    EXPECT_TRUE(skip_unread(after));
    EXPECT_EQ(rows_of_products(after), rows);
    expect_equal_numbers(after, before);
  }
}

TEST(SkipUnread, LeavesAResultOfWhichMostIsRead) {
  Graph graph = reading({0, 1, 9});
  EXPECT_FALSE(skip_unread(graph));
}

TEST(SkipUnread, LeavesANormWhoseStatisticsAreRead) {
  Builder b;
  const Value x = linear(b, b.input("x", {DType::F32, {6, 8}}), 8);
  const Values norm = b.emit_all(Norm{{1}}, {x, weight(b, {1, 8}), weight(b, {1, 8})});
  b.output("", b.slice(norm[0], 0, 0, 1));
  b.output("", norm[1]);
  Graph graph = std::move(b).finish();
  EXPECT_FALSE(skip_unread(graph));
}

class RandomParts {
 public:
  explicit RandomParts(uint32_t seed) : random_(seed) {}

  int64_t below(int64_t end) { return static_cast<int64_t>(random_() % end); }

  Shape shape_with(int64_t count) {
    Shape shape;
    for (int i = 0; i < 3; ++i) {
      const int64_t size = 1 + below(6);
      if (count % size != 0) continue;
      shape.push_back(size);
      count /= size;
    }
    shape.insert(shape.begin() + below(std::ssize(shape) + 1), count);
    return shape;
  }

  Value slice(Builder& b, Value x) {
    const int64_t axis = below(b.rank(x));
    const int64_t start = below(b.shape(x)[axis]);
    const int64_t step = 1 + below(3);
    return b.slice(x, axis, start, 1 + below(ceil_div(b.shape(x)[axis] - start, step)), step);
  }

  Value step(Builder& b, Value x) {
    const int64_t axis = below(b.rank(x));
    switch (below(8)) {
      case 0: return b.swap_axes(x, axis, below(b.rank(x)));
      case 1: return b.reshape(x, shape_with(b.type(x).count()));
      case 2: return b.emit(Softmax{axis}, {x});
      case 3: return b.add(x, b.sum(b.mul(x, x), {axis}));
      case 4: return b.add(x, b.slice(x, axis, b.shape(x)[axis] - 1, b.shape(x)[axis], -1));
      case 5: return slice(b, x);
      case 6: return b.rank(x) > 2 ? b.matmul(x, b.swap_axes(x, b.rank(x) - 2, b.rank(x) - 1)) : x;
      default: return linear(b, x, 2 + 2 * below(3));
    }
  }

 private:
  std::mt19937 random_;
};

TEST(SkipUnread, KeepsTheNumbersOfRandomGraphs) {
  int changed = 0;
  for (uint32_t seed = 0; seed < 1500; ++seed) {
    RandomParts random(seed);
    Builder b;
    Value x = linear(b, b.input("x", {DType::F32, {4, 6, 3, 4}}), 4);
    for (int i = 0; i < 4; ++i) x = random.step(b, x);
    for (int64_t i = random.below(2); i < 2; ++i) b.output("", random.slice(b, random.slice(b, x)));
    const Graph before = std::move(b).finish();
    Graph after = before;
    if (!skip_unread(after)) continue;
    ++changed;
    expect_equal_numbers(after, before);
  }
  EXPECT_GT(changed, 200);
}

TEST(TensorPart, HasTheSameElementsInAnotherShape) {
  const auto elements = [](const TensorPart& part, const Shape& shape) {
    Builder b;
    const Value numbers = b.reshape(b.iota({element_count(shape)}, 0), shape);
    const Value taken = b.emit(part.out_of(TensorPart::whole(shape)), {numbers});
    return b.constant_value(taken).value().to_vector<int64_t>();
  };
  int found = 0;
  for (uint32_t seed = 0; seed < 5000; ++seed) {
    RandomParts random(seed);
    const Shape from = random.shape_with(144);
    const Shape to = random.shape_with(144);
    TensorPart part = TensorPart::whole(from);
    for (size_t i = 0; i < from.size(); ++i) {
      if (random.below(2) == 0) continue;
      const int64_t step = 1 + random.below(4);
      part.starts[i] = random.below(from[i]);
      part.shape[i] = 1 + random.below(ceil_div(from[i] - part.starts[i], step));
      part.steps[i] = part.shape[i] > 1 ? step : 1;
    }
    const std::optional<TensorPart> reshaped = part.reshaped(from, to);
    if (!reshaped) continue;
    ++found;
    ASSERT_EQ(elements(*reshaped, to), elements(part, from)) << seed;
  }
  EXPECT_GT(found, 1500);
}

}  // namespace
}  // namespace netlap
