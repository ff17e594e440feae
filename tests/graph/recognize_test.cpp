// Each recogniser three ways: the graph it leaves, near misses left alone, and equal numbers.
#include <cmath>
#include <limits>

#include "graph/ir/builder.h"
#include "graph/passes/attach_epilogues.h"
#include "graph/passes/merge_products.h"
#include "graph/passes/recognize_attention.h"
#include "graph/passes/recognize_gelu.h"
#include "graph/passes/recognize_norms.h"
#include "ops/primitives/norm.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

using Spelling = std::function<Value(Builder&, Value)>;

struct Case {
  Spelling spell;
  std::string expected;  ///< the ops left, but for leaves and views; empty for a near miss
};

std::string work_of(const Graph& graph) {
  std::string text;
  for (const Node& node : graph.nodes) {
    if (node.inputs.empty() || node.op.is_view()) continue;
    text += (text.empty() ? "" : " ") + to_string(node.op);
  }
  return text;
}

void check(bool (*pass)(Graph&), const Shape& shape, const std::vector<Case>& cases) {
  for (const auto& [spell, expected] : cases) {
    Builder b;
    b.output("y", spell(b, b.input("x", {DType::F32, shape})));
    const Graph before = std::move(b).finish();
    SCOPED_TRACE(to_string(before));
    Graph after = before;
    EXPECT_EQ(pass(after), !expected.empty());
    verify(after);
    EXPECT_EQ(work_of(after), expected.empty() ? work_of(before) : expected);
    const std::vector<Tensor> inputs = test::random_inputs(before);
    EXPECT_LT(relative_error(test::interpret(after, inputs)[0], test::interpret(before, inputs)[0]),
              1e-5);
  }
}

Value weights(Builder& b, const Shape& shape, uint64_t seed = 1) {
  return b.constant(random_uniform({DType::F32, shape}, seed));
}

Value erf_gate(Builder& b, Value x, double divisor = std::sqrt(2.0)) {
  return b.add(b.apply(Fn::Erf, {b.div(x, divisor)}), 1.0);
}

Value tanh_gate(Builder& b, Value x, double cubic = 0.044715) {
  const Value inner = b.add(x, b.mul(b.apply(Fn::Pow, {x, 3.0}), cubic));
  return b.add(1.0, b.apply(Fn::Tanh, {b.mul(inner, 0.7978845608)}));
}

TEST(Recognize, Gelu) {
  const std::string erf = "Pointwise(gelu)";
  const std::string tanh = "Pointwise(gelu_tanh)";
  const auto factored = [](Builder& b, Value x) {
    const Value inner = b.mul(b.mul(x, 0.7978845608), b.add(1.0, b.mul(b.mul(0.044715, x), x)));
    return b.mul(x, b.add(0.5, b.mul(0.5, b.apply(Fn::Tanh, {inner}))));
  };
  const auto scaled = [](Builder& b, Value x) {
    return b.mul(b.mul(b.mul(x, 3.0), 0.5), erf_gate(b, b.mul(x, 3.0)));
  };
  check(recognize_gelu, {3, 5},
        {{[](Builder& b, Value x) { return b.mul(b.mul(x, erf_gate(b, x)), 0.5); }, erf},
         {[](Builder& b, Value x) { return b.mul(b.div(erf_gate(b, x), 2.0), x); }, erf},
         {[](Builder& b, Value x) { return b.mul(b.mul(0.5, x), tanh_gate(b, x)); }, tanh},
         {factored, tanh},
         {scaled, "Pointwise(mul) " + erf},
         {[](Builder& b, Value x) { return b.mul(b.mul(x, erf_gate(b, x, 1.41)), 0.5); }},
         {[](Builder& b, Value x) { return b.mul(b.mul(x, erf_gate(b, x)), 0.4); }},
         {[](Builder& b, Value x) { return b.mul(b.mul(x, erf_gate(b, b.neg(x))), 0.5); }},
         {[](Builder& b, Value x) { return b.mul(b.mul(x, tanh_gate(b, x, 0.05)), 0.5); }}});
}

Value root_mean_square(Builder& b, Value x, const Axes& axes) {
  return b.sqrt(b.add(b.mean(b.apply(Fn::Pow, {x, 2.0}), axes), 0.25));
}

Value standardized(Builder& b, Value x, const Axes& axes) {
  const Value deviation = b.sub(x, b.mean(x, axes));
  return b.div(deviation, root_mean_square(b, deviation, axes));
}

TEST(Recognize, Norms) {
  const auto layer = [](Builder& b, Value x) {
    return b.add(weights(b, {6}, 2), b.mul(standardized(b, x, {2}), weights(b, {6})));
  };
  const auto rms = [](Builder& b, Value x) {
    return b.mul(weights(b, {6}), b.mul(x, b.div(1.0, root_mean_square(b, x, {2}))));
  };
  const auto shifted_first = [](Builder& b, Value x) {
    return b.mul(b.add(standardized(b, x, {1, 2}), weights(b, {6}, 2)), weights(b, {6}));
  };
  const auto mixed_axes = [](Builder& b, Value x) {
    const Value deviation = b.sub(x, b.mean(x, {1}));
    return b.div(deviation, root_mean_square(b, deviation, {2}));
  };
  const auto unbiased = [](Builder& b, Value x) {
    return b.div(x, b.sqrt(b.add(b.div(b.sum(b.mul(x, x), {2}), 5.0), 0.25)));
  };
  check(recognize_norms, {2, 3, 6},
        {{layer, "Norm(axes=[2] epsilon=0.25)"},
         {rms, "Norm(axes=[2] epsilon=0.25 rms)"},
         {shifted_first, "Norm(axes=[1,2] epsilon=0.25) Pointwise(mul)"},
         {mixed_axes,
          "Reduce(add axes=[1]) Pointwise(div) Pointwise(sub) Norm(axes=[2] epsilon=0.25 rms)"},
         {unbiased},
         {[](Builder& b, Value x) { return b.div(b.neg(x), root_mean_square(b, x, {2})); }}});
}

/// Attention over x [2, 3, 4, 8], with `adjust` between the first product and the softmax.
Spelling attention(const Spelling& adjust, int64_t axis = 3, bool guarded = false) {
  return [=](Builder& b, Value x) {
    const Value flat = b.reshape(b.input("k", b.type(x)), {6, 4, 8});
    const Value keys = b.reshape(b.swap_axes(flat, 1, 2), {2, 3, 8, 4});
    const Value scores = adjust(b, b.matmul(b.mul(x, 0.5), b.mul(keys, 4.0)));
    Value shares = b.emit(Softmax{axis}, {scores});
    if (guarded) shares = b.where(b.logical_not(b.equal(shares, shares)), 0.0, shares);
    return b.matmul(shares, b.input("v", b.type(x)));
  };
}

Value is_future(Builder& b) { return b.less(b.iota({4, 4}, 0), b.iota({4, 4}, 1)); }

TEST(Recognize, Attention) {
  const auto plain = [](Builder& b, Value s) { return b.div(s, 4.0); };
  const auto zeros = [](Builder& b, Value s) {
    return b.add(s, b.constant(Tensor::full({DType::F32, {4, 4}}, 0)));
  };
  const auto causal = [](Builder& b, Value s) { return b.where(is_future(b), -kInfinity, s); };
  const auto biased = [](Builder& b, Value s) { return b.mul(b.add(weights(b, {4}), s), 2.0); };
  // The last query sees nothing.
  const auto past_hidden = [](Builder& b, Value s) { return b.where(is_future(b), s, -kInfinity); };
  const auto past_filled = [](Builder& b, Value s) {
    return b.add(b.where(is_future(b), b.mul(s, 100.0), -1e9), weights(b, {4}));
  };
  const auto filled = [](Builder& b, Value s) { return b.where(is_future(b), -1.0, s); };
  const auto capped = [](Builder& b, Value s) { return b.apply(Fn::Tanh, {s}); };
  const auto one_head = [](Builder& b, Value x) {
    const Value row = b.reshape(x, {1, 24, 8});
    return b.matmul(b.emit(Softmax{2}, {b.matmul(row, b.swap_axes(row, 1, 2))}), row);
  };
  const auto two_layers = [](Builder& b, Value x) {
    return b.matmul(b.emit(Softmax{3}, {b.matmul(x, weights(b, {8, 8}))}), weights(b, {8, 2}));
  };
  check(recognize_attention, {2, 3, 4, 8},
        {{attention(plain), "Attention(scale=0.5)"},
         {attention(zeros, 3, true), "Attention(scale=2)"},
         {attention(causal), "Attention(scale=2 causal)"},
         {attention(biased), "Attention(scale=4 unsafe +bias)"},
         {attention(past_hidden, 3, true), "Attention(scale=2 +bias +mask)"},
         {attention(past_filled), "Attention(scale=200 unsafe +bias +mask)"},
         {one_head, "Attention(scale=1)"},
         {attention(plain, 2)},
         {attention(filled)},
         {attention(capped)},
         {two_layers}});
}

TEST(Recognize, SiblingProducts) {
  const auto three = [](Builder& b, Value x) {
    const Value q = b.add(b.matmul(x, weights(b, {5, 8}, 1)), weights(b, {8}));
    const Value k = b.matmul(x, weights(b, {5, 16}, 2));
    return b.concat({q, k, b.add(b.matmul(x, weights(b, {5, 8}, 3)), weights(b, {8}, 2))}, 2);
  };
  const auto pass = [](Graph& graph) {
    attach_epilogues(graph);
    return merge_products(graph);
  };
  const auto other_operand = [](Builder& b, Value x) {
    return b.concat({b.matmul(x, weights(b, {5, 8})), b.matmul(b.neg(x), weights(b, {5, 8}, 2))},
                    2);
  };
  const auto trained = [](Builder& b, Value x) {
    const Value w = b.variable("w", random_uniform({DType::F32, {5, 8}}, 2), true);
    return b.concat({b.matmul(x, weights(b, {5, 8})), b.matmul(x, w)}, 2);
  };
  check(pass, {2, 3, 5}, {{three, "MatMul(+bias) Concat(axis=2)"}, {other_operand}, {trained}});
}

}  // namespace
}  // namespace netlap
