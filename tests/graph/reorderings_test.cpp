// Rows that change their order cost a GPU no launch of their own beside a fused kernel.
#include <gmock/gmock.h>

#include <random>

#include "graph/ir/builder.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/norm.h"
#include "runtime/base/text.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

using Network = std::function<void(Builder&, Value)>;

Graph graph_of(const Network& network, const Shape& shape = {2, 6, 4, 16}) {
  Builder b;
  network(b, b.input("x", {DType::F32, shape}));
  return std::move(b).finish();
}

Value weights(Builder& b, const Shape& shape) {
  return b.constant(random_uniform({DType::F32, shape}, b.graph().size(), -0.3, 0.3));
}

Value linear(Builder& b, Value x) { return b.matmul(x, weights(b, {b.shape(x).back(), 16})); }

Value layer_norm(Builder& b, Value x) {
  const Shape affine = {1, 1, 1, b.shape(x)[3]};
  return b.emit(Norm{{3}}, {x, weights(b, affine), weights(b, affine)});
}

/// [2, 6, 4, C] as eight windows of 3x2 positions.
Value windows(Builder& b, Value x) {
  const int64_t channels = b.shape(x)[3];
  const Value split = b.reshape(x, {2, 2, 3, 2, 2, channels});
  return b.reshape(b.swap_axes(split, 2, 3), {8, 3, 2, channels});
}

class Reorderings : public test::OnEveryDevice {
 protected:
  /// The plan's launches, whose numbers are checked too.
  std::string launches_of(const Graph& graph, const CompileOptions& options = {.tune = false}) {
    expect_matches_interpreter(graph, 1e-5, options);
    return join(compile(graph, options).launches, " ",
                [](const Launch& launch) { return launch.info.op; });
  }
};

TEST_P(Reorderings, AreReadThroughByAllTheirReaders) {
  const Network centred = [](Builder& b, Value x) {
    const Value y = windows(b, linear(b, x));
    b.output("mean", b.mean(y, {0, 1, 2}));
    b.output("y", linear(b, b.apply(Fn::Tanh, {b.slice(y, 1, 1, 2)})));
  };
  EXPECT_EQ(launches_of(graph_of(centred)), "MatMul Reduce Pointwise MatMul");
}

TEST_P(Reorderings, AreWrittenWithTheirSource) {
  const Network both_orders = [](Builder& b, Value x) {
    const Value y = b.apply(Fn::Tanh, {x});
    b.output("plain", linear(b, y));
    b.output("windows", linear(b, windows(b, y)));
  };
  EXPECT_EQ(launches_of(graph_of(both_orders)), "Pointwise MatMul MatMul");
}

TEST_P(Reorderings, StayBetweenProductsAndWhereAReaderCutsAcrossThem) {
  const Network products = [](Builder& b, Value x) {
    b.output("y", linear(b, windows(b, linear(b, x))));
  };
  EXPECT_EQ(launches_of(graph_of(products)), "MatMul Copy MatMul");
  const Network across = [](Builder& b, Value x) {
    const Value rows = b.reshape(windows(b, linear(b, x)), {48, 16});
    b.output("sum", b.sum(rows, {0}));
    b.output("y", b.apply(Fn::Tanh, {b.slice(rows, 0, 1, 45)}));
  };
  EXPECT_THAT(launches_of(graph_of(across)), testing::HasSubstr("Copy"));
}

TEST_P(Reorderings, OfASpaceToBatchRewriteJoinTheNormsAroundIt) {
  const Network dilated = [](Builder& b, Value x) {
    Window window = Window::plain(2, 4);
    window.dilations = {4, 4};
    const auto normalised = [&](Value y) {
      return b.relu(
          b.emit(Norm{{0, 2, 3}}, {y, weights(b, {1, 16, 1, 1}), weights(b, {1, 16, 1, 1})}));
    };
    const Value first = normalised(b.transpose(x, {0, 3, 1, 2}));
    b.set_origin(Origin({"dilated", "Conv"}));
    const Value second = b.emit(Conv{window}, {first, weights(b, {16, 16, 3, 3})});
    b.set_origin({});
    b.output("y", b.transpose(normalised(second), {0, 2, 3, 1}));
  };
  const CompileOptions pinned{.tune = false, .pins = {{"dilated", "space-to-batch"}}};
  EXPECT_EQ(launches_of(graph_of(dilated, {2, 16, 16, 16}), pinned),
            "Reduce Reduce Pointwise Conv Reduce Reduce Pointwise");
}

TEST_P(Reorderings, AfterALayerNormAreWrittenByItsKernel) {
  const Network windowed = [](Builder& b, Value x) {
    b.output("y", linear(b, windows(b, layer_norm(b, x))));
  };
  EXPECT_EQ(launches_of(graph_of(windowed)), "Reduce MatMul");
  const Network convolved = [](Builder& b, Value x) {
    const Value image = b.relu(b.transpose(layer_norm(b, x), {0, 3, 1, 2}));
    const Value y = b.emit(Conv{Window::plain(2)}, {image, weights(b, {8, 16, 3, 3})});
    b.output("y", b.transpose(y, {0, 2, 3, 1}));
  };
  EXPECT_EQ(launches_of(graph_of(convolved)), "Reduce Conv");
}

TEST_P(Reorderings, OfAnyKindKeepTheNumbers) {
  for (uint64_t seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const auto reordered = [&](Builder& b, Value x) {
      Shape digits = {2, 2, 3, 4, 16};
      Axes order = all_axes(5);
      Shape shape = {2, 6, 4, 16};
      for (Shape* list : {&digits, &order, &shape}) {
        std::shuffle(list->begin(), list->end() - 1, random);
      }
      return b.reshape(b.transpose(b.reshape(x, digits), order), shape);
    };
    const auto work_on = [&](Builder& b, Value x) {
      const auto axis = static_cast<int64_t>(random() % 4);
      switch (random() % 5) {
        case 0: return linear(b, x);
        case 1: return layer_norm(b, x);
        case 2: return b.sub(x, b.mean(x, {axis}));
        case 3: return b.mul(x, b.slice(x, axis, 1, 1));
        default: return b.apply(Fn::Tanh, {x});
      }
    };
    const Network network = [&](Builder& b, Value x) {
      for (int layer = 0; layer < 2; ++layer) {
        const Value made = work_on(b, x);
        if (random() % 2 == 0) b.output("", linear(b, made));
        x = reordered(b, made);
        b.output("", work_on(b, x));
      }
    };
    expect_matches_interpreter(graph_of(network), 1e-5, {.tune = false});
  }
}

INSTANTIATE_TEST_SUITE_P(, Reorderings, testing::Values("emulated", "gpu"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace netlap
