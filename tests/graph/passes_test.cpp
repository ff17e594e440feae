// Each pass three ways: the graph it should give, a near miss that it leaves alone, equal numbers.
#include <gmock/gmock.h>

#include "graph/ir/builder.h"
#include "graph/passes/apply_precision.h"
#include "graph/passes/attach_epilogues.h"
#include "graph/passes/decompose.h"
#include "graph/passes/swap_product_operands.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/pool.h"
#include "runtime/base/text.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

using enum DType;

/// A Builder with the layers that the tables are written in.
struct Net : Builder {
  Value in(const Shape& shape, DType dtype = F32) {
    return input(std::to_string(graph().size()), {dtype, shape});
  }
  Value fixed(const Shape& shape, DType dtype = F32) {
    return constant(random_uniform({dtype, shape}, graph().size(), 0.5, 1));
  }
  Value conv(Value x) {
    return emit(Conv{Window::plain(2, 1)}, {x, fixed({4, 4, 3, 3}, dtype(x))});
  }
  Value conv() { return conv(in({2, 4, 5, 5})); }
  Value pool(Value x) { return emit(Pool{Pool::Kind::Max, {2, 2}, Window::plain(2)}, {x}); }
  Value scores() { return matmul(in({3, 8}), in({8, 6})); }
  Value softmax(Value x) { return emit(Softmax{rank(x) - 1}, {x}); }
  /// 0 or the lowest float, as exporters spell a mask. Its first row hides everything.
  Value mask() {
    const Value hidden = less(sub(iota({3, 6}, 0), cast(in({3, 6}, Bool), I64)), 1.0);
    return mul(cast(hidden, F32), -3.4028e38);
  }
};

using Make = std::function<Value(Net&)>;

struct Row {
  std::string name;
  Make make;
  std::string expected;
};

Graph graph_of(const Make& make) {
  Net n;
  n.output("y", make(n));
  return std::move(n).finish();
}

/// The ops that compute, in order. A result that is not f32 has its type after a colon.
std::string work_of(const Graph& graph) {
  std::vector<std::string> words;
  for (const Node& node : graph.nodes) {
    if (node.inputs.empty() || node.op.is_view()) continue;
    const DType dtype = node.types[0].dtype;
    std::string word(node.as<Pointwise>() ? info_of(node.as<Pointwise>()->fn).name
                                          : node.op.name());
    const std::string attributes = node.op.attributes();
    word += attributes.substr(std::min(attributes.find('+'), attributes.size()));
    if (is_float(dtype))
      words.push_back(dtype == F32 ? word : fmt::format("{}:{}", word, name_of(dtype)));
  }
  return join(words, ", ");
}

void check(const std::function<void(Graph&)>& pass, double tolerance,
           const std::vector<Row>& rows) {
  for (const Row& row : rows) {
    SCOPED_TRACE(row.name);
    const Graph before = graph_of(row.make);
    Graph after = before;
    pass(after);
    verify(after);
    EXPECT_EQ(work_of(after), row.expected);
    const std::vector<Tensor> inputs = test::random_inputs(before);
    const Tensor actual = test::interpret(after, inputs)[0];
    const Tensor expected = test::interpret(before, inputs)[0];
    EXPECT_EQ(actual.type(), expected.type());
    EXPECT_LE(relative_error(actual, expected), tolerance);
  }
}

// clang-format off
TEST(Passes, TheBuilderSimplifiesAsItGoes) {
  const auto through = [](DType from, DType via) -> Make {
    return [=](Net& n) {
      return n.cast(n.reshape(n.swap_axes(n.cast(n.in({2, 3}, from), via), 0, 1), {6}), from);
    };
  };
  check([](Graph&) {}, 0, {
      {"widened and back, through views", through(F16, F32), ""},
      {"narrowed and back", through(F32, F16), "cast:f16, cast"},
      {"identities", [](Net& n) { return n.div(n.add(n.mul(1.0, n.in({3})), 0.0), 1.0); }, ""},
      {"not identities", [](Net& n) { return n.div(1.0, n.sub(0.0, n.in({3}))); }, "sub, div"},
      {"constants", [](Net& n) { return n.add(n.in({3}), n.exp(n.fixed({3}))); }, "add"},
      {"shared", [](Net& n) { const Value x = n.in({3}); return n.add(n.exp(x), n.exp(x)); }, "exp, add"},
      {"equal indices", [](Net& n) { return n.take(n.in({3, 4}), n.constant(Tensor::of<int64_t>({2, 1}, {-1, -1})), 0); }, ""},
      {"other indices", [](Net& n) { return n.take(n.in({3, 4}), n.constant(Tensor::of<int64_t>({2, 1}, {1, 2})), 0); }, "Gather"},
      {"empty", [](Net& n) { return n.exp(n.matmul(n.in({2, 0}), n.in({0, 3}))); }, ""},
  });
}

TEST(Passes, AttachEpilogues) {
  const Shape channels = {4, 1, 1};
  check(attach_epilogues, 1e-6, {
      {"batch norm", [&](Net& n) {
         const Value scaled = n.div(n.sub(n.conv(), n.fixed(channels)), n.fixed(channels));
         return n.relu(n.add(scaled, n.fixed(channels)));
       }, "Conv+bias +relu"},
      {"a shift by zeros", [&](Net& n) {
         const Value zeros = n.constant(Tensor::full({F32, channels}, 0));
         return n.relu(n.add(n.add(n.conv(), n.fixed(channels)), zeros));
       }, "Conv+bias +relu"},
      {"residual", [](Net& n) { return n.relu(n.add(n.in({2, 4, 5, 5}), n.conv())); }, "Conv+residual +relu"},
      {"linear", [](Net& n) { return n.apply(Fn::GeluTanh, {n.add(n.scores(), n.in({6}))}); },
       "MatMul+bias +gelu_tanh"},
      {"read twice", [](Net& n) { const Value y = n.conv(); return n.mul(n.relu(y), y); }, "Conv, relu, mul"},
      {"by column", [](Net& n) { return n.add(n.conv(), n.fixed({5})); }, "Conv, add"},
      {"subtracted from", [&](Net& n) { return n.sub(n.fixed(channels), n.conv()); }, "Conv, sub"},
      {"after the activation", [&](Net& n) { return n.add(n.relu(n.conv()), n.fixed(channels)); }, "Conv+relu, add"},
      {"scale not constant", [&](Net& n) { return n.mul(n.conv(), n.in(channels)); }, "Conv, mul"},
      {"scaled to zero", [](Net& n) { return n.add(n.mul(n.conv(), 0.0), 1.0); }, "Conv+bias"},
      {"scaled residual", [](Net& n) { return n.mul(n.add(n.conv(), n.in({2, 4, 5, 5})), 3.0); },
       "Conv+residual, mul"},
  });
}

TEST(Passes, InTrainingALayerNormAddsItsOwnResidual) {
  const auto sum_of = [](Net& n, bool is_trained) {
    const Tensor weight = random_uniform({F32, {8, 6}}, 1, -1, 1);
    return n.add(n.matmul(n.in({3, 8}), n.variable("w", weight, is_trained)), n.in({3, 6}));
  };
  const auto norm = [](Net& n, Value x) { return n.emit(Norm{{1}}, {x, n.fixed({1, 6}), n.fixed({1, 6})}); };
  const auto work_after = [](const Make& make) {
    Graph graph = graph_of(make);
    attach_epilogues(graph);
    add_residuals_in_norms(graph);
    return work_of(graph);
  };
  EXPECT_EQ(work_after([&](Net& n) { return norm(n, sum_of(n, true)); }), "MatMul, add, Norm");
  EXPECT_EQ(work_after([&](Net& n) { return norm(n, sum_of(n, false)); }), "MatMul+residual, Norm");
  const Make norm_first = [&](Net& n) {
    const Value sum = sum_of(n, true);
    return n.mul(sum, norm(n, sum));
  };
  EXPECT_EQ(work_after(norm_first), "MatMul+residual, Norm, mul");
}

TEST(Passes, SwapProductOperands) {
  const auto is_left_transposed = [](const Make& make) {
    Graph graph = graph_of(make);
    attach_epilogues(graph);
    swap_product_operands(graph);
    return graph.producer(graph.outputs[0].value).op.is_view();
  };
  const Make plain = [](Net& n) { return n.swap_axes(n.scores(), 0, 1); };
  EXPECT_FALSE(is_left_transposed(plain));
  EXPECT_TRUE(is_left_transposed([](Net& n) { return n.swap_axes(n.relu(n.scores()), 0, 1); }));
  check(swap_product_operands, 1e-6, {{"plain", plain, "MatMul"}});
}

void to_fp16(Graph& graph) {
  attach_epilogues(graph);
  apply_precision(graph, F16, "");
}

TEST(Passes, ApplyPrecision) {
  check(to_fp16, 2e-3, {
      {"products and pools", [](Net& n) { return n.pool(n.conv(n.conv())); },
       "cast:f16, Conv:f16, Conv:f16, Pool:f16, cast"},
      {"16-bit ports", [](Net& n) {
         return n.swap_axes(n.conv(n.pool(n.swap_axes(n.in({2, 5, 5, 4}, F16), 1, 3))), 1, 3);
       }, "Pool:f16, Conv:f16"},
      {"a sum of squares beyond 65504", [](Net& n) {
         const Value y = n.conv(n.mul(n.in({2, 4, 5, 5}), 300.0));
         return n.sum(n.mul(y, y), {1});
       }, "mul, cast:f16, Conv:f16, cast, mul, Reduce"},
      {"softmax", [](Net& n) { return n.softmax(n.scores()); }, "cast:f16, cast:f16, MatMul:f16, cast, Softmax"},
      {"f64", [](Net& n) { return n.conv(n.in({2, 4, 5, 5}, F64)); }, "Conv:f64"},
      {"a bound that is never reached", [](Net& n) { return n.pool(n.min(n.conv(), 3e38)); },
       "cast:f16, Conv:f16, cast, min, cast:f16, Pool:f16, cast"},
  });
}

/// The types in which the products run under FP16, in order.
std::string product_types(const Make& make) {
  Graph graph = graph_of(make);
  to_fp16(graph);
  std::vector<std::string> names;
  for (const Node& node : graph.nodes) {
    if (node.op.numerics() == Numerics::Multiplies) names.emplace_back(name_of(node.types[0].dtype));
  }
  return join(names, " ");
}

TEST(Passes, OnlyTheProductsOfASpectrogramStayInFp32) {
  const auto power = [](Net& n, Value x) { return n.mul(x, x); };
  const auto spread = [=](Net& n, Value x) { return n.sqrt(n.add(n.mean(power(n, x), {1}), 1e-5)); };
  const std::vector<Row> rows = {
      {"log mel, then a layer", [=](Net& n) { return n.conv(n.log(n.max(n.conv(power(n, n.conv())), 1e-10))); },
       "f32 f32 f16"},
      {"magnitude, then layers", [=](Net& n) { return n.conv(n.relu(n.conv(n.sqrt(power(n, n.conv()))))); },
       "f32 f16 f16"},
      {"mel power as the output", [=](Net& n) { return n.conv(power(n, n.conv())); }, "f32 f32"},
      {"a head on a distance", [=](Net& n) { return n.conv(power(n, n.relu(n.conv()))); }, "f16 f16"},
      {"a given spectrogram", [](Net& n) { return n.log(n.add(n.conv(), 1e-6)); }, "f32"},
      {"a masked power", [=](Net& n) {
         const Value mask = n.apply(Fn::Sigmoid, {n.conv()});
         return n.log(n.conv(n.mul(mask, power(n, n.conv()))));
       }, "f16 f32 f32"},
      {"the spectrum of a network's output", [=](Net& n) {
         const Value sound = n.apply(Fn::Tanh, {n.conv()});
         return n.log(n.conv(power(n, n.conv(sound))));
       }, "f16 f16 f32"},
      {"a spelled-out norm", [=](Net& n) { const Value y = n.conv(); return n.conv(n.div(y, n.max(spread(n, y), 1e-3))); },
       "f16 f16"},
      {"a norm by its reciprocal", [=](Net& n) { const Value y = n.conv(); return n.conv(n.mul(y, n.div(1.0, spread(n, y)))); },
       "f16 f16"},
      {"a norm guarded against zero", [=](Net& n) {
         const Value y = n.conv();
         return n.div(y, n.where(n.equal(spread(n, y), 0.0), 1.0, spread(n, y)));
       }, "f16"},
      {"statistics of a layer", [=](Net& n) { return spread(n, n.relu(n.conv())); }, "f16"},
      {"statistics after ReLU6 layers", [=](Net& n) {
         const auto relu6 = [&](Value x) { return n.min(n.max(x, 0.0), 6.0); };
         return spread(n, n.conv(relu6(n.conv(relu6(n.conv())))));
       }, "f16 f16 f16"},
      {"the logarithm of a softmax", [](Net& n) { return n.log(n.softmax(n.scores())); }, "f16"},
      {"log-sum-exp", [](Net& n) { return n.log(n.sum(n.exp(n.scores()), {1})); }, "f16"},
      {"a squared error", [=](Net& n) { return n.mean(power(n, n.conv()), {0, 1}); }, "f16"},
  };
  for (const Row& row : rows) EXPECT_EQ(product_types(row.make), row.expected) << row.name;
}

TEST(Passes, AMaskBeyondSixteenBitsNeverBecomesInfinite) {
  const std::vector<Make> maskings = {
      [](Net& n) { return n.softmax(n.add(n.scores(), n.mask())); },
      [](Net& n) { return n.softmax(n.add(n.scores(), n.full({F32, {6}}, -3.4028e38))); },
      [](Net& n) { return n.softmax(n.concat({n.where(n.in({3, 1}, Bool), -3.4028e38, n.scores()), n.mask()}, 1)); },
      [](Net& n) {
        const Value masked = n.add(n.mul(n.scores(), 0.3), n.mask());
        return n.exp(n.sub(masked, n.reduce(Fn::Max, masked, {1})));
      },
  };
  for (const DType storage : {F16, BF16}) {
    for (const Make& make : maskings) {
      const Graph before = graph_of(make);
      Graph after = before;
      attach_epilogues(after);
      apply_precision(after, storage, "");
      const std::vector<Tensor> inputs = test::random_inputs(before);
      EXPECT_LE(relative_error(test::interpret(after, inputs)[0], test::interpret(before, inputs)[0]),
                storage == F16 ? 2e-3 : 2e-2) << to_string(after);
    }
  }
}
// clang-format on

TEST(Passes, KeepFp32SparesTheNodesThatItNames) {
  Graph graph = graph_of([](Net& n) {
    n.set_origin(Origin({"/a/Conv", "Conv", "stem"}));
    const Value y = n.conv();
    n.set_origin(Origin({"/b/Conv", "Conv", "head"}));
    return n.conv(y);
  });
  EXPECT_THAT([&] { apply_precision(graph, F16, "tail"); },
              testing::ThrowsMessage<InputError>("no node's name or module matches \"tail\""));
  apply_precision(graph, F16, "^he");
  EXPECT_EQ(work_of(graph), "cast:f16, Conv:f16, cast, Conv");
}

// The interpreter decomposes too, so these numbers are worked out by hand.
TEST(Passes, DecomposeStaysAccurateFarFromZero) {
  const auto norm = [](Net& n, Value x) {
    const Value ones = n.full({F32, {1, 1}}, 1);
    return n.emit(Norm{{0, 1}, 0}, {x, n.add(ones, ones), ones});
  };
  const double root = std::sqrt(5.0);
  const double total = std::log(1 + std::exp(2) + std::exp(4) + std::exp(6));
  const std::vector<std::pair<std::function<Value(Net&, Value)>, std::vector<double>>> table = {
      {norm, {1 - 6 / root, 1 - 2 / root, 1 + 2 / root, 1 + 6 / root}},
      {[](Net& n, Value x) { return n.emit(Softmax{0, true}, {n.reshape(x, {4})}); },
       {-total, 2 - total, 4 - total, 6 - total}},
  };
  for (const DType dtype : {F32, F16}) {
    for (const auto& row : table) {
      Graph graph = graph_of([&](Net& n) { return row.first(n, n.in({2, 2}, dtype)); });
      EXPECT_TRUE(decompose(graph));
      EXPECT_FALSE(decompose(graph));
      const float base = dtype == F16 ? 1000 : 1e6;
      const Tensor x = Tensor::of<float>({2, 2}, {base, base + 2, base + 4, base + 6}).cast(dtype);
      EXPECT_THAT(test::interpret(graph, {x})[0].to_vector<double>(),
                  testing::Pointwise(testing::DoubleNear(dtype == F16 ? 2e-3 : 1e-6), row.second));
    }
  }
}

TEST(ShapeRules, AMismatchSaysWhatWasExpectedAndFound) {
  const std::vector<std::pair<Make, std::string>> table = {
      {[](Net& n) { return n.conv(n.in({1, 3, 5, 5})); },
       "weight expects 4 input channels, but x is f32[1,3,5,5]"},
      {[](Net& n) { return n.pool(n.in({1, 3, 1, 5})); },
       "the kernel [2,2] is larger than the input [1,3,1,5]"},
      {[](Net& n) { return n.matmul(n.in({2, 3}), n.in({4, 5})); },
       "cannot multiply f32[2,3] by f32[4,5]"},
      {[](Net& n) { return n.exp(n.in({2}, I32)); }, "exp does not take i32[2]"},
      {[](Net& n) { return n.reshape(n.in({2, 3}), {7}); }, "cannot reshape f32[2,3] to [7]"},
      {[](Net& n) { return n.sum(n.in({2}), {1}); }, "f32[2] has no axis 1"},
      {[](Net& n) { return n.slice(n.in({4}), 0, 1, 3, INT64_MAX); }, "does not lie within f32[4]"},
      {[](Net& n) { return n.pad(n.in({4}), {INT64_MAX}, {1}); }, "cannot pad f32[4]"},
      {[](Net& n) { return n.broadcast(n.in({1}), Shape(3, 1 << 30)); }, "more than 2^56 elements"},
  };
  for (const auto& row : table) {
    EXPECT_THAT([&] { graph_of(row.first); },
                testing::ThrowsMessage<InputError>(testing::HasSubstr(row.second)));
  }
}

}  // namespace
}  // namespace netlap
