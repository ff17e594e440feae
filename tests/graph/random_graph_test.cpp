// Seeded random graphs of views, pointwise work, reductions and products: the compiled program must
// give what the graph gives node by node. Under --gtest_repeat each round takes new seeds.
#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "graph/autodiff/gradients.h"
#include "graph/ir/builder.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/pool.h"
#include "ops/primitives/reduce.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

class RandomGraph {
 public:
  explicit RandomGraph(uint64_t seed) : random_(seed) {}

  Graph build(int nodes) && {
    values_.push_back(fresh({size(), size(), size(), size()}));
    while (std::ssize(values_) < nodes) {
      const Value x =
          values_[values_.size() - 1 - below(std::min<int64_t>(std::ssize(values_), 3))];
      const Value y = below(3) == 0 ? view_of(x) : work_on(x);
      if (b_.rank(y) > 0 && b_.type(y).count() <= 40000) values_.push_back(y);
    }
    for (int i = 0; i < 3; ++i) b_.output("", values_[values_.size() - 1 - 2 * i]);
    return std::move(b_).finish();
  }

 private:
  int64_t below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }
  int64_t size() { return Shape{1, 2, 3, 4, 5, 8, 16, 12}[below(8)]; }
  int64_t axis_of(Value x) { return below(b_.rank(x)); }

  Value fresh(const Shape& shape) {
    if (below(3) == 0 && !values_.empty()) {
      return b_.constant(random_uniform({DType::F32, shape}, random_()));
    }
    return b_.input("x" + std::to_string(b_.graph().size()), {DType::F32, shape});
  }

  Value partner_for(Value x) {
    std::vector<Value> fitting;
    for (const Value value : values_) {
      const auto fits = [](int64_t from, int64_t to) { return from == to || from == 1; };
      if (value != x && std::ranges::equal(b_.shape(value), b_.shape(x), fits))
        fitting.push_back(value);
    }
    if (!fitting.empty() && below(4) > 0) return fitting[below(std::ssize(fitting))];
    return fresh(below(2) == 0 ? b_.shape(x)
                               : reduced_shape(b_.shape(x), {axis_of(x), axis_of(x)}));
  }

  Value last_like(Value x) const {
    return *std::ranges::find(values_.rbegin(), values_.rend(), b_.shape(x),
                              [&](Value value) { return b_.shape(value); });
  }

  Value indices(int64_t count, int64_t bound) {
    Shape picks(count);
    for (int64_t& pick : picks) pick = below(2 * bound) - bound;
    return b_.constant(Tensor::of({count}, picks));
  }

  /// Fits a kernel of up to 3 by 3 on any input.
  Window window() {
    Window made = Window::plain(2, 1);
    for (const int axis : {0, 1}) {
      made.strides[axis] = 1 + below(2);
      made.pad_before[axis] = made.dilations[axis] = 1 + below(2);
      made.pad_after[axis] = made.dilations[axis] + below(2);
    }
    return made;
  }

  Value convolved(Value x) {
    const int64_t channels = b_.shape(x)[1];
    const int64_t groups = std::gcd(channels, size());
    const Shape filters = {groups * (1 + below(4)), channels / groups, 1 + below(3), 1 + below(3)};
    const Value weight = b_.mul(fresh(filters), 0.2);
    return b_.emit(Conv{window(), groups}, {x, weight});
  }

  Value view_of(Value x) {
    const int64_t axis = axis_of(x);
    const int64_t length = b_.shape(x)[axis];
    Shape shape = b_.shape(x);
    switch (below(8)) {
      case 0: return b_.swap_axes(x, axis, axis_of(x));
      case 1: return b_.slice(x, axis, length / 2, length - length / 2);
      case 2: return b_.slice(x, axis, length - 1, ceil_div(length, 2), -2);
      case 3: std::ranges::shuffle(shape, random_); return b_.reshape(x, shape);
      case 4: return b_.concat({x, b_.neg(x), fresh(shape)}, axis);
      case 5: shape[axis] = size(); return b_.broadcast(b_.slice(x, axis, below(length), 1), shape);
      case 6: return b_.concat({b_.slice(x, axis, 0, 1 + below(length)), last_like(x)}, axis);
      default: {
        Pad pad{Shape(shape.size()), Shape(shape.size(), 1), shape};
        pad.starts[axis] = below(3);
        pad.steps[axis] = 1 + below(2);
        pad.shape[axis] = pad.starts[axis] + length * pad.steps[axis] + below(2);
        return b_.emit(pad, {x});
      }
    }
  }

  Value work_on(Value x) {
    Axes axes = {axis_of(x), axis_of(x)};
    std::ranges::sort(axes);
    axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
    const Shape& shape = b_.shape(x);
    switch (below(19)) {
      case 0: return b_.apply(Fn::Tanh, {x});
      case 1: return b_.mul(x, partner_for(x));
      case 2: return b_.relu(b_.add(x, 0.3));
      case 3: return b_.mean(b_.apply(Fn::Abs, {x}), axes);
      case 4: return b_.sub(x, b_.mul(b_.reduce(Fn::Max, x, axes), 0.5));
      case 5: return b_.emit(Softmax{axes[0]}, {x});
      case 6: return b_.emit(Norm{axes, 0.1}, {x, partner_for(x), partner_for(x)});
      case 7: return b_.matmul(x, fresh({shape.back(), size()}));
      case 8:
        return b_.emit(Conv{Window::plain(2, 1)},
                       {x, b_.mul(fresh({size(), shape[1], 3, 3}), 0.2)});
      case 9: return b_.emit(Pool{Pool::Kind::Max, {2, 2}, Window::plain(2, 1)}, {x});
      case 10: return convolved(x);
      case 11: return b_.emit(Pool{Pool::Kind::Average, {3, 2}, window()}, {x});
      case 12: return b_.take(x, indices(size(), shape[axes[0]]), axes[0]);
      case 13: return b_.mul(b_.emit(Scan{Fn::Add, axes[0]}, {x}), 0.25);
      case 14: return b_.where(b_.less(fresh(shape), 0.0), x, partner_for(x));
      case 15: return b_.mul(b_.matmul(x, b_.swap_axes(last_like(x), 2, 3)), 0.25);
      default: return b_.add(x, partner_for(x));
    }
  }

  std::mt19937_64 random_;
  Builder b_;
  Values values_;
};

/// The gradients of a random sum of the first output. Each is added to its input, so that one
/// which cancels to nothing still has a scale to measure errors by.
Graph with_gradients(Graph graph) {
  keep_for_gradients(graph);
  Builder b(graph);
  const Value y = graph.outputs[0].value;
  const Values gradients = add_gradients(b, y, b.input("dy", b.type(y)), graph.inputs);
  for (size_t i = 0; i < gradients.size(); ++i) b.output("", b.add(gradients[i], graph.inputs[i]));
  return std::move(b).finish();
}

class RandomGraphs : public test::OnEveryDevice {
 protected:
  /// Only the CPU needs no compiler, so the other devices get fewer graphs.
  void expect_all_match(int on_cpu, int elsewhere, Graph (*make)(int seed)) const {
    static std::map<std::string, int> next_seeds;
    int& next = next_seeds[testing::UnitTest::GetInstance()->current_test_info()->name()];
    for (int left = GetParam() == "cpu" ? on_cpu : elsewhere; left > 0 && !HasFailure(); --left) {
      const int seed = next++;
      SCOPED_TRACE(seed);
      expect_matches_interpreter(make(seed), 1e-4, {.tune = false});
    }
  }
};

TEST_P(RandomGraphs, CompiledMatchesInterpreted) {
  expect_all_match(1000, 20, [](int seed) { return RandomGraph(seed).build(8 + seed % 14); });
}

TEST_P(RandomGraphs, CompiledGradientsMatchInterpreted) {
  expect_all_match(500, 8,
                   [](int seed) { return with_gradients(RandomGraph(seed).build(7 + seed % 11)); });
}

NETLAP_ON_EVERY_DEVICE(RandomGraphs);

}  // namespace
}  // namespace netlap
