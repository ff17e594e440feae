// The passes that spare a GPU its copies around odd widths, Concats, upsampling and pools.
#include <gmock/gmock.h>

#include "graph/ir/builder.h"
#include "graph/lower/lower.h"
#include "graph/passes/align_channels.h"
#include "graph/passes/gather_rows.h"
#include "graph/passes/reorder_pools.h"
#include "graph/passes/share_concats.h"
#include "graph/passes/simplify_views.h"
#include "graph/passes/work_before_repeats.h"
#include "graph/passes/work_on_parts.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/pool.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

class Net : public Builder {
 public:
  Value image(int64_t channels, int64_t size = 6) {
    return conv(input(std::to_string(++seed_), {DType::F32, {2, 8, size, size}}), channels);
  }

  Value weights(const Shape& shape) {
    return constant(random_uniform({DType::F32, shape}, ++seed_));
  }

  Value conv(Value x, int64_t filters, int64_t taps = 1, int64_t groups = 1) {
    return emit(Conv{Window::plain(2, taps / 2), groups, {.bias = true}},
                {x, weights({filters, shape(x)[1] / groups, taps, taps}), weights({filters})});
  }

  Value depthwise(Value x) { return conv(x, shape(x)[1], 3, shape(x)[1]); }
  Value scaled(Value x) { return relu(mul(x, weights({1, shape(x)[1], 1, 1}))); }
  Value excited(Value x) { return mul(x, conv(relu(conv(mean(x, {2, 3}), 5)), shape(x)[1])); }

  Value shuffled(Value x) {
    const Shape s = shape(x);
    return reshape(swap_axes(reshape(x, {s[0], 2, s[1] / 2, s[2], s[3]}), 1, 2), s);
  }

  Value upsampled(Value x, int64_t down = 2, int64_t across = 2) {
    const Shape s = shape(x);
    const Value spaced = reshape(x, {s[0], s[1], s[2], 1, s[3], 1});
    return reshape(broadcast(spaced, {s[0], s[1], s[2], down, s[3], across}),
                   {s[0], s[1], s[2] * down, s[3] * across});
  }

  Value pooled(Value x, int64_t taps, int64_t stride, int64_t pad = 0) {
    Window window = Window::plain(2, pad);
    window.strides = {stride, stride};
    return emit(Pool{Pool::Kind::Average, {taps, taps}, window}, {x});
  }

 private:
  uint64_t seed_ = 0;
};

using Network = Value (*)(Net&);

Graph graph_of(Network network) {
  Net n;
  n.output("y", network(n));
  return std::move(n).finish();
}

/// The graph after the pass, which must change it and keep its numbers.
Graph after(bool (*pass)(Graph&), Network network) {
  const Graph graph = graph_of(network);
  Graph changed = graph;
  EXPECT_TRUE(pass(changed)) << to_string(graph);
  verify(changed);
  const std::vector<Tensor> inputs = test::random_inputs(graph);
  EXPECT_LE(relative_error(test::interpret(changed, inputs)[0], test::interpret(graph, inputs)[0]),
            1e-5)
      << to_string(changed);
  return changed;
}

void expect_left_alone(bool (*pass)(Graph&), std::initializer_list<Network> networks) {
  for (const Network network : networks) {
    Graph graph = graph_of(network);
    EXPECT_FALSE(pass(graph)) << to_string(graph);
  }
}

int64_t launches_of(const Graph& graph, std::string_view op) {
  const auto is_op = [&](const Launch& launch) { return launch.info.op == op; };
  return std::ranges::count_if(lower(graph, {}).program.launches, is_op);
}

Value shuffle_net(Net& n) {
  const Value stem = n.image(8);
  Value x = n.shuffled(n.concat({n.conv(stem, 29), n.conv(stem, 29)}, 1));
  for (int unit = 0; unit < 3; ++unit) {
    const Value branch = n.conv(n.depthwise(n.conv(n.slice(x, 1, 29, 29), 29)), 29);
    x = n.shuffled(n.concat({n.slice(x, 1, 0, 29), branch}, 1));
  }
  return n.conv(n.depthwise(x), 8);
}

Value ghost_net(Net& n) {
  const auto ghost = [&](Value x) {
    const Value half = n.conv(x, 10);
    return n.concat({half, n.depthwise(half)}, 1);
  };
  const Value x = ghost(n.image(8));
  return n.conv(n.add(ghost(n.excited(ghost(x))), x), 8);
}

Value dense_net(Net& n) {
  Values features = {n.image(16)};
  for (int layer = 0; layer < 4; ++layer) {
    features.push_back(n.conv(n.scaled(n.concat(features, 1)), 8, 3));
  }
  return n.pooled(n.conv(n.scaled(n.concat(features, 1)), 8), 2, 2);
}

Value u_net(Net& n) {
  const Value x = n.concat({n.upsampled(n.image(16, 3)), n.image(8)}, 1);
  return n.add(n.conv(x, 8), n.conv(n.scaled(n.sub(x, n.mean(x, {2, 3}))), 8, 3));
}

TEST(AlignChannels, LeavesNoOddWidthInAConvolution) {
  const std::initializer_list<Network> networks = {
      shuffle_net,
      ghost_net,
      // Res2Net, HRNet, a decoder, and a width that is restored after pooling.
      [](Net& n) {
        const Value x = n.image(39);
        const Value first = n.conv(n.slice(x, 1, 0, 13), 13, 3);
        const Value second = n.conv(n.add(first, n.slice(x, 1, 13, 13)), 13, 3);
        return n.conv(n.concat({first, second, n.pooled(n.slice(x, 1, 26, 13), 3, 1, 1)}, 1), 8);
      },
      [](Net& n) { return n.conv(n.add(n.upsampled(n.image(18, 3)), n.image(18)), 8); },
      [](Net& n) {
        const ConvGradInput transposed{Window::plain(2), 1, {2, 7, 7, 7}};
        return n.conv(n.emit(transposed, {n.image(11), n.weights({11, 7, 2, 2})}), 8);
      },
      [](Net& n) { return n.mean(n.scaled(n.concat({n.image(7), n.image(10)}, 1)), {2, 3}); },
      // Zeros for padding would give infinities here.
      [](Net& n) { return n.conv(n.div(1.0, n.mul(n.exp(n.image(7)), n.weights({7, 1, 1}))), 8); },
  };
  for (const Network network : networks) {
    const Graph graph = after(align_channels, network);
    for (const Node& node : graph.nodes) {
      if (!is_convolution(node.op)) continue;
      ASSERT_EQ(graph.type(node.input(0)).shape[1] % 4, 0) << to_string(graph);
      ASSERT_EQ(node.types[0].shape[1] % 4, 0) << to_string(graph);
    }
  }
}

TEST(AlignChannels, GathersTheOperandOfEachShuffleUnitInOneLaunch) {
  const Graph graph = after(align_channels, shuffle_net);
  EXPECT_EQ(launches_of(graph, "Pointwise"), 4);
  EXPECT_EQ(launches_of(graph, "Copy"), 2);  // of the input and the output
}

TEST(AlignChannels, LeavesWhatWouldNotGain) {
  expect_left_alone(
      align_channels,
      {dense_net, u_net, [](Net& n) { return n.image(7); },
       [](Net& n) { return n.conv(n.conv(n.image(6), 6, 1, 3), 8); },
       [](Net& n) { return n.conv(n.image(1), 8); },
       [](Net& n) { return n.conv(n.concat({n.image(7), n.weights({2, 2, 6, 6})}, 1), 8); },
       [](Net& n) {
         const Value w = n.input("w", {DType::F32, {7, 8, 1, 1}});
         return n.conv(n.emit(Conv{Window::plain(2)}, {n.image(8), w}), 8);
       }});
}

TEST(ShareConcats, WritesEachLayerOfADenseBlockOnce) {
  const Plan plan = lower(after(share_concats, dense_net), {});
  int64_t copied_channels = 0;
  for (const Launch& launch : plan.program.launches) {
    for (const Operand& output : launch.outputs) {
      if (!output.view.is_dense()) copied_channels += output.view.shape[1];
    }
  }
  EXPECT_EQ(copied_channels, 16 + 4 * 8);
  expect_left_alone(share_concats, {[](Net& n) {
                      const Values parts = {n.image(8), n.image(8), n.image(8)};
                      return n.concat({n.concat({parts[0], parts[2]}, 1), n.concat(parts, 1)}, 1);
                    }});
}

TEST(WorkOnParts, NeverStoresTheConcatOfAnUpsampledTensor) {
  const Graph graph = after(work_on_parts, u_net);
  EXPECT_EQ(graph.count<ConvGradInput>(), 1);
  for (const Node& node : graph.nodes) {
    EXPECT_FALSE(node.as<Concat>() && node.types[0].shape[2] > 1) << to_string(graph);
  }
}

TEST(WorkOnParts, ConvolvesTheSmallTensorForAnyFactorsAndPadding) {
  const Graph graph = after(work_on_parts, [](Net& n) {
    const Window window{{1, 1}, {1, 1}, {0, 3}, {2, 1}};
    const Value x = n.upsampled(n.image(8, 3), 3, 2);
    const Value residual = n.input("r", {DType::F32, {2, 4, 9, 7}});
    return n.emit(Conv{window, 1, {true, true, Fn::Relu}},
                  {x, n.weights({4, 8, 3, 4}), n.weights({4}), residual});
  });
  EXPECT_EQ(graph.count<ConvGradInput>(), 1);
}

TEST(WorkOnParts, TakesPartsOfAnyResolutionAndOperandsThatAreWhole) {
  after(work_on_parts, ghost_net);
  after(work_on_parts, [](Net& n) {
    const Value x = n.concat(
        {n.image(4), n.upsampled(n.image(8, 2), 3, 3), n.upsampled(n.image(4, 3)), n.image(4)}, 1);
    const Value peak = n.reduce(Fn::Max, x, {2, 3});
    return n.add(n.conv(n.sub(x, peak), 20, 5), n.mul(x, n.image(20)));
  });
}

TEST(WorkOnParts, LeavesATensorThatIsNeededWhole) {
  expect_left_alone(work_on_parts,
                    {[](Net& n) { return n.conv(n.concat({n.image(8), n.image(8)}, 1), 8); },
                     [](Net& n) { return n.depthwise(n.upsampled(n.image(8))); },
                     [](Net& n) {
                       const Value x = n.upsampled(n.image(8));
                       return n.add(n.conv(x, 8, 3), n.pooled(x, 3, 1, 1));
                     }});
}

TEST(ReorderPools, RunsWhatShrinksMostFirst) {
  const Graph transition = after(reorder_pools, dense_net);
  EXPECT_EQ(transition.count<Pool>(), 0);
  EXPECT_TRUE(transition.producer(transition.outputs[0].value).as<Conv>());
  after(reorder_pools, [](Net& n) { return n.pooled(n.conv(n.scaled(n.image(8, 7)), 8), 3, 3); });
  const Graph inception =
      after(reorder_pools, [](Net& n) { return n.conv(n.pooled(n.image(32), 3, 1, 1), 8); });
  EXPECT_EQ(std::ranges::find_if(inception.nodes, &Node::as<Pool>)->types[0].shape[1], 8);
  // With padding, the pool would count the bias too few times.
  expect_left_alone(reorder_pools, {[](Net& n) { return n.pooled(n.image(8), 2, 2, 1); },
                                    [](Net& n) { return n.conv(n.pooled(n.image(8), 3, 1), 8); }});
}

/// A mask for each of three windows, tiled over a batch and shifted by its rows' maxima.
Value tiled_mask(Net& n) {
  const Value masks = n.exp(n.input("masks", {DType::F32, {1, 3, 2, 5, 5}}));
  const Value tiled = n.reshape(n.broadcast(masks, {4, 3, 2, 5, 5}), {12, 2, 5, 5});
  const Value bias = n.add(tiled, n.weights({1, 2, 5, 5}));
  return n.pad(n.sub(bias, n.reduce(Fn::Max, bias, {3})), Shape(4), {0, 0, 0, 3});
}

TEST(WorkBeforeRepeats, LeavesOneCopyOfTheFullSize) {
  for (const Node& node : after(work_before_repeats, tiled_mask).nodes) {
    if (!node.op.is_view()) {
      EXPECT_LE(node.types[0].count(), 3 * 2 * 5 * 8) << to_string(node.op);
    }
  }
  expect_left_alone(work_before_repeats,
                    {[](Net& n) { return n.add(n.upsampled(n.scaled(n.image(8, 3))), n.image(8)); },
                     [](Net& n) { return n.sum(n.upsampled(n.scaled(n.image(8))), {3}); },
                     [](Net& n) { return n.relu(n.upsampled(n.image(8))); }});
}

Value rolled(Net& n, Value x, int64_t axis) {
  return n.concat({n.slice(x, axis, 1, n.shape(x)[axis] - 1), n.slice(x, axis, 0, 1)}, axis);
}

Value shifted_windows(Net& n) {
  const Value x = rolled(n, rolled(n, n.exp(n.input("x", {DType::F32, {2, 4, 6, 32}})), 1), 2);
  return n.reshape(n.swap_axes(n.reshape(x, {2, 2, 2, 3, 2, 32}), 2, 3), {12, 4, 32});
}

TEST(GatherRows, RollsAndDividesIntoWindowsInOnePass) {
  const Graph graph = after(gather_rows, shifted_windows);
  EXPECT_EQ(launches_of(graph, "Gather"), 1);
  EXPECT_EQ(launches_of(graph, "Copy"), 0);
  expect_left_alone(gather_rows, {[](Net& n) {
                      const Value x = n.input("x", {DType::F32, {2, 4, 6, 32}});
                      return rolled(n, rolled(n, x, 1), 3);
                    }});
}

Value rotary_embedding(Net& n) {
  const Value x = n.swap_axes(n.input("x", {DType::F32, {2, 5, 3, 16}}), 1, 2);
  const Value rotated = n.concat({n.neg(n.slice(x, 3, 8, 8)), n.slice(x, 3, 0, 8)}, 3);
  const Value y = n.add(n.mul(x, n.weights({5, 16})), n.mul(rotated, n.weights({5, 16})));
  return n.swap_axes(y, 1, 2);
}

TEST(SimplifyViews, MakesARotaryEmbeddingOneLaunch) {
  EXPECT_EQ(lower(after(simplify_views, rotary_embedding), {}).calls.size(), 1);
  expect_left_alone(simplify_views, {[](Net& n) {
                      const Value x = n.input("x", {DType::F32, {2, 20}});
                      return n.concat({n.neg(n.slice(x, 1, 9, 8)), n.slice(x, 1, 0, 8)}, 1);
                    }});
}

TEST(SimplifyViews, UnfoldsAnImageIntoPatchesWithOneCopy) {
  const Graph graph = after(simplify_views, [](Net& n) {
    const Value strips = n.swap_axes(n.reshape(n.image(8), {48, 2, 3, 2}), 1, 2);
    return n.reshape(n.swap_axes(n.reshape(strips, {2, 8, 9, 4}), 1, 3), {8, 9, 8});
  });
  EXPECT_EQ(launches_of(graph, "Copy"), 2);  // the other is of the input
}

TEST(MergeKernels, PartsThatShareSectorsAreWrittenTogether) {
  const auto copies = [](Network network) { return launches_of(graph_of(network), "Copy"); };
  const int64_t whole_sectors = copies([](Net& n) {
    const Value x = n.image(8);
    return n.conv(n.concat({x, n.depthwise(x)}, 1), 8);
  });
  const int64_t half_sectors = copies([](Net& n) {
    const Value x = n.image(12);
    return n.conv(n.concat({x, n.depthwise(x)}, 1), 8);
  });
  EXPECT_EQ(half_sectors, whole_sectors - 1);
}

TEST(MergeKernels, ALargeTranspositionStaysOutOfAReduction) {
  const auto launches = [](int64_t size) {
    Builder b;
    const Value x = b.input("x", {DType::F32, {size, size}});
    const Value sum = b.add(x, b.swap_axes(b.input("z", b.type(x)), 0, 1));
    b.output("sum", sum);
    b.output("total", b.sum(b.reshape(sum, {size, 1, size}), {2}));
    return lower(std::move(b).finish(), {}).calls.size();
  };
  EXPECT_EQ(launches(1024), launches(64) + 1);
}

class FewerCopies : public test::OnEveryDevice {};

TEST_P(FewerCopies, KeepTheNumbersOfWholeNetworks) {
  for (const Network network :
       {shuffle_net, ghost_net, dense_net, u_net, shifted_windows, rotary_embedding}) {
    expect_matches_interpreter(graph_of(network), 1e-2, {.precision = Precision::Fp16});
  }
}

NETLAP_ON_EVERY_DEVICE(FewerCopies);

}  // namespace
}  // namespace netlap
