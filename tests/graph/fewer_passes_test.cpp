// Layers outside the ResNet family, in 16 bits: how often a GPU passes over their tensors, and in
// which type and layout.
#include <gmock/gmock.h>

#include "graph/autodiff/gradients.h"
#include "graph/compiler.h"
#include "graph/ir/builder.h"
#include "graph/prepare.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/norm.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

using enum DType;

class Net : public Builder {
 public:
  Value fresh(const Shape& shape) {
    return input(std::to_string(graph().inputs.size()), {F32, shape});
  }

  /// Keeps the size, along any number of axes.
  Value conv(Value x, int64_t filters) {
    Shape taps(rank(x), 3);
    taps[0] = filters;
    taps[1] = shape(x)[1];
    return emit(Conv{Window::plain(rank(x) - 2, 1)}, {x, mul(fresh(taps), 0.2)});
  }

  Value linear(Value x, int64_t width) {
    return matmul(x, mul(fresh({shape(x).back(), width}), 0.2));
  }

  Value norm(Value x, int64_t axis, const Shape& affine) {
    return emit(Norm{{axis}}, {x, fresh(affine), fresh(affine)});
  }

  Value prelu(Value x) { return where(less(0.0, x), x, mul(x, fresh(Shape(rank(x), 1)))); }

  /// Of [N, C, T], as PyTorch exports it.
  Value group_norm(Value x, int64_t groups) {
    const Shape s = shape(x);
    const auto uniform = [&](double number) {
      return constant(Tensor::full({F32, {1, groups, 1}}, number));
    };
    const Value grouped = reshape(x, {s[0], groups, s[1] / groups * s[2]});
    const Value y = reshape(emit(Norm{{2}}, {grouped, uniform(1), uniform(0)}), s);
    return add(mul(y, fresh({1, s[1], 1})), fresh({1, s[1], 1}));
  }
};

using Network = std::function<Value(Net&)>;

/// The elements of each large tensor below are at least this many.
constexpr int64_t kActivation = int64_t{2} * 16 * 600;

/// The graph with the gradients of all its inputs as further outputs.
Graph with_gradients(const Graph& graph) {
  Builder b(graph);
  const Value y = b.graph().outputs[0].value;
  const Values sources = b.graph().inputs;
  for (const Value gradient : add_gradients(b, y, b.input("dy", b.type(y)), sources)) {
    b.output("", gradient);
  }
  return std::move(b).finish();
}

class FewerPasses : public test::OnEveryDevice {
 protected:
  /// The FP16 plan, whose numbers are checked against the network as written, in FP32.
  std::vector<Launch> launches_of(const Network& network, bool trains = false) const {
    Net n;
    n.output("y", network(n));
    Graph written = std::move(n).finish();
    Graph narrow = prepare(written, {.precision = Precision::Fp16});
    if (trains) {
      written = with_gradients(written);
      narrow = with_gradients(narrow);
    }
    const std::vector<Tensor> inputs = test::random_inputs(written);
    const std::vector<Tensor> expected = test::interpret(written, inputs);
    const std::vector<Tensor> actual = run(narrow, inputs, {.tune = false});
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_LT(relative_error(actual[i], expected[i]), trains ? 3e-2 : 3e-3) << "output " << i;
    }
    return compile(narrow, {.tune = false}).launches;
  }
};

bool is_large(const Operand& x) {
  return x.view.distinct_bytes() >= kActivation * size_of(x.view.dtype);
}

/// The reductions of that phase that read a whole activation.
int64_t passes_in(const std::vector<Launch>& launches, Phase phase) {
  return std::ranges::count_if(launches, [&](const Launch& launch) {
    return launch.info.op == "Reduce" && launch.info.origin.phase() == phase &&
           std::ranges::any_of(launch.inputs, is_large);
  });
}

int64_t large_results_of(const std::vector<Launch>& launches, DType dtype) {
  int64_t count = 0;
  for (const Launch& launch : launches) {
    count += std::ranges::count_if(
        launch.outputs, [&](const Operand& x) { return x.view.dtype == dtype && is_large(x); });
  }
  return count;
}

Value signal(Net& n) { return n.conv(n.fresh({2, 2, 600}), 16); }

TEST_P(FewerPasses, AnInstanceNormOverTimeTakesItsStatisticsInOnePass) {
  const auto launches =
      launches_of([](Net& n) { return n.conv(n.norm(signal(n), 2, {1, 16, 1}), 2); });
  EXPECT_EQ(passes_in(launches, Phase::Forward), 1);
}

TEST_P(FewerPasses, AnInstanceNormFarFromZeroInFp32TakesTwoPasses) {
  const std::initializer_list<Network> offsets = {
      [](Net& n) { return n.add(n.relu(signal(n)), n.add(n.fresh({1, 16, 1}), 3000.0)); },
      [](Net& n) { return n.mul(n.exp(n.div(signal(n), 512.0)), 512.0); }};
  for (const Network& far : offsets) {
    const auto launches =
        launches_of([&](Net& n) { return n.conv(n.norm(far(n), 2, {1, 16, 1}), 2); });
    EXPECT_EQ(passes_in(launches, Phase::Forward), 2);
  }
}

TEST_P(FewerPasses, ALayerNormAcrossTheWidthOfAnImageStillJoinsItsSums) {
  const Network network = [](Net& n) {
    return n.norm(n.conv(n.fresh({2, 8, 32, 32}), 32), 3, {1, 1, 1, 32});
  };
  EXPECT_EQ(passes_in(launches_of(network, true), Phase::Backward), 1);
}

TEST_P(FewerPasses, AGroupNormAfterAPReluTakesOnePassEachWayAndNoMask) {
  for (const int64_t groups : {1, 4}) {
    const auto launches = launches_of(
        [&](Net& n) { return n.conv(n.group_norm(n.prelu(signal(n)), groups), 2); }, true);
    EXPECT_EQ(passes_in(launches, Phase::Forward), 1);
    // The second writes the input's gradient, and sums that of the slope.
    EXPECT_EQ(passes_in(launches, Phase::Backward), 2);
    EXPECT_EQ(large_results_of(launches, Bool), 0);
  }
}

TEST_P(FewerPasses, AReflectedEluIsStoredOnlyInSixteenBits) {
  const auto launches = launches_of([](Net& n) {
    const Value x = signal(n);
    const Value y = n.where(n.less(0.0, x), x, n.apply(Fn::Expm1, {x}));
    return n.conv(n.concat({n.slice(y, 2, 2, 2, -1), y}, 2), 2);
  });
  EXPECT_EQ(large_results_of(launches, F32), 0);
}

TEST_P(FewerPasses, AGateWritesItsGradientsSideBySide) {
  const Network gated = [](Net& n) {
    const Value both = n.linear(n.fresh({600, 8}), 64);
    return n.linear(n.mul(n.slice(both, 1, 0, 32), n.apply(Fn::Tanh, {n.slice(both, 1, 32, 32)})),
                    8);
  };
  for (const Launch& launch : launches_of(gated, true)) {
    EXPECT_THAT(launch.info.detail, testing::Not(testing::HasSubstr("pad")));
    EXPECT_FALSE(launch.info.op == "Copy" && is_large(launch.outputs[0])) << launch.info.note;
  }
}

TEST_P(FewerPasses, APixelShuffleStaysChannelsLastInTraining) {
  const Network shuffled = [](Net& n) {
    const Value split = n.reshape(n.conv(n.fresh({2, 2, 15, 10}), 64), {2, 16, 2, 2, 15, 10});
    const Value large = n.reshape(n.transpose(split, {0, 1, 4, 2, 5, 3}), {2, 16, 30, 20});
    return n.conv(n.prelu(large), 2);
  };
  for (const Launch& launch : launches_of(shuffled, true)) {
    for (const Operand& x : launch.outputs) {
      if (!is_large(x)) continue;
      EXPECT_LE(x.view.strides[1], 4) << to_string(x.view);
    }
  }
}

TEST_P(FewerPasses, TokensStayRowMajorAfterMixingThem) {
  const Network mixer = [](Net& n) {
    const Value x = n.linear(n.fresh({2, 40, 8}), 288);
    const Value mixed = n.swap_axes(n.linear(n.swap_axes(x, 1, 2), 40), 1, 2);
    const Value y = n.add(x, n.apply(Fn::Tanh, {mixed}));
    return n.add(y, n.linear(n.norm(y, 2, {1, 1, 288}), 288));
  };
  for (const Launch& launch : launches_of(mixer)) {
    for (const Operand& x : launch.outputs) {
      if (!is_large(x)) continue;
      EXPECT_EQ(x.view.strides.back(), 1) << to_string(x.view);
    }
  }
}

TEST_P(FewerPasses, OnlyThePostNormResidualStreamHasGradientsInFp32) {
  const auto transformer = [](bool is_post_norm) {
    return [=](Net& n) {
      const auto normalised = [&](Value x) { return n.norm(x, 2, {1, 1, 16}); };
      const auto branch = [&](Value x) { return n.apply(Fn::Tanh, {n.linear(x, 16)}); };
      Value x = normalised(n.linear(n.fresh({2, 1100, 2}), 16));
      x = n.linear(x, 16);
      for (int layer = 0; layer < 4; ++layer) {
        x = is_post_norm ? normalised(n.add(x, branch(x))) : n.add(x, branch(normalised(x)));
      }
      return n.linear(x, 2);
    };
  };
  EXPECT_EQ(large_results_of(launches_of(transformer(false), true), F32), 0);
  const std::vector<Launch> launches = launches_of(transformer(true), true);
  EXPECT_GE(large_results_of(launches, F32), 2);
  // Once the column sums have joined a norm's kernel, nothing is stored for them.
  for (const Launch& launch : launches) {
    for (const Operand& x : launch.outputs) {
      const auto reads = [&](const Launch& other) {
        return std::ranges::count(other.inputs, x.buffer, &Operand::buffer) > 0;
      };
      EXPECT_TRUE(!is_large(x) || std::ranges::any_of(launches, reads)) << launch.info.detail;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, FewerPasses, testing::Values("emulated", "gpu"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace netlap
