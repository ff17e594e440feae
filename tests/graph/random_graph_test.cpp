// Seeded random graphs of views, pointwise work, reductions and products: the compiled program must
// give what the graph gives node by node.
#include <algorithm>
#include <random>

#include "graph/autodiff/gradients.h"
#include "graph/builder.h"
#include "ops/conv.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "runtime/random.h"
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

  Value view_of(Value x) {
    const int64_t axis = axis_of(x);
    const int64_t length = b_.shape(x)[axis];
    Shape shape = b_.shape(x);
    switch (below(6)) {
      case 0: return b_.swap_axes(x, axis, axis_of(x));
      case 1: return b_.slice(x, axis, length / 2, length - length / 2);
      case 2: return b_.slice(x, axis, length - 1, ceil_div(length, 2), -2);
      case 3: std::ranges::shuffle(shape, random_); return b_.reshape(x, shape);
      case 4: return b_.concat({x, b_.neg(x), fresh(shape)}, axis);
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
    switch (below(12)) {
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

class RandomGraphs : public test::OnEveryDevice {};

TEST_P(RandomGraphs, CompiledMatchesInterpreted) {
  const int graphs = GetParam() == "cpu" ? 1000 : 20;
  for (int seed = 0; seed < graphs && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    expect_matches_interpreter(RandomGraph(seed).build(14), 1e-4, {.tune = false});
  }
}

TEST_P(RandomGraphs, CompiledGradientsMatchInterpreted) {
  const int graphs = GetParam() == "cpu" ? 500 : 8;
  for (int seed = 0; seed < graphs && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    expect_matches_interpreter(with_gradients(RandomGraph(seed).build(12)), 1e-4, {.tune = false});
  }
}

NETLAP_ON_EVERY_DEVICE(RandomGraphs);

}  // namespace
}  // namespace netlap
