#include "graph/passes/simplify_views.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "graph/ir/builder.h"
#include "graph/lower/lower.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

Value linear(Builder& b, Value x, int64_t width) {
  const Shape shape = {b.shape(x).back(), width};
  return b.matmul(x, b.constant(random_uniform({DType::F32, shape}, b.graph().size())));
}

int64_t copies_in(const Graph& graph) {
  const auto is_copy = [](const Launch& launch) { return launch.info.op == "Copy"; };
  return std::ranges::count_if(lower(graph, {}).program.launches, is_copy);
}

void expect_equal_numbers(const Graph& after, const Graph& before) {
  const std::vector<Tensor> inputs = test::random_inputs(before);
  EXPECT_LT(relative_error(test::interpret(after, inputs)[0], test::interpret(before, inputs)[0]),
            1e-5)
      << to_string(before);
}

/// As nn.MultiheadAttention has it: the batch and the positions change places around a layer.
Graph sequence_first(bool swaps_back) {
  Builder b;
  const Value x = b.swap_axes(b.input("x", {DType::F32, {2, 5, 8}}), 0, 1);
  const Value y = b.reshape(linear(b, b.reshape(x, {10, 8}), 12), {5, 2, 12});
  b.output("y", swaps_back ? b.swap_axes(y, 0, 1) : y);
  return std::move(b).finish();
}

TEST(SimplifyViews, LetsAProductTakeItsRowsAsTheyLie) {
  const Graph before = sequence_first(true);
  Graph after = before;
  EXPECT_TRUE(simplify_views(after));
  EXPECT_EQ(copies_in(before), 2);
  EXPECT_EQ(copies_in(after), 0);
  expect_equal_numbers(after, before);
}

TEST(SimplifyViews, LeavesAReorderingThatTheResultNeeds) {
  Graph graph = sequence_first(false);
  EXPECT_FALSE(simplify_views(graph));
}

Value random_step(Builder& b, Value x, std::mt19937& random) {
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  const int64_t kind = below(7);
  if (kind < 2) {
    Axes order = all_axes(b.rank(x));
    std::shuffle(order.begin(), order.end() - kind, random);
    return b.transpose(x, order);
  }
  if (kind == 2) return linear(b, x, 2 + 2 * below(3));
  if (kind == 3) {
    const int64_t axis = below(b.rank(x));
    const int64_t size = 1 + below(b.shape(x)[axis]);
    return b.slice(x, axis, below(b.shape(x)[axis] - size + 1), size);
  }
  int64_t rest = b.type(x).count();
  Shape shape = {kind == 4 ? b.shape(x).back() : 1};
  rest /= shape[0];
  for (int i = 0; i < 4; ++i) {
    const int64_t size = 1 + below(6);
    if (rest % size != 0 || shape.size() == 4) continue;
    shape.insert(shape.begin(), size);
    rest /= size;
  }
  shape.insert(shape.begin(), rest);
  return b.reshape(x, shape);
}

TEST(SimplifyViews, KeepsTheNumbersOfRandomChains) {
  int changed = 0;
  for (uint32_t seed = 0; seed < 1500; ++seed) {
    std::mt19937 random(seed);
    Builder b;
    Value x = b.input("x", {DType::F32, {2, 6, 3, 4}});
    for (int i = 0; i < 7; ++i) x = random_step(b, x, random);
    b.output("y", x);
    const Graph before = std::move(b).finish();
    Graph after = before;
    if (!simplify_views(after)) continue;
    ++changed;
    verify(after);
    expect_equal_numbers(after, before);
  }
  EXPECT_GT(changed, 100);
}

}  // namespace
}  // namespace netlap
