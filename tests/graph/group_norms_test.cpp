#include "graph/passes/group_norms.h"

#include <gmock/gmock.h>

#include "graph/compiler.h"
#include "graph/prepare.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/views.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"
#include "tests/support/emulated_gpu.h"

namespace netlap {
namespace {

/// A norm over all but the first two axes of a reshaped [2, 6, 4, 5], with its statistics.
Graph norm_of_reshape(const Shape& grouped, const Shape& scale) {
  Builder b;
  const Value x = b.reshape(b.input("x", {DType::F32, {2, 6, 4, 5}}), grouped);
  Axes axes = all_axes(std::ssize(grouped));
  axes.erase(axes.begin(), axes.begin() + 2);
  const Values affine = {b.input("scale", {DType::F32, scale}),
                         b.input("bias", {DType::F32, scale})};
  for (const Value result : b.emit_all(Norm{axes}, {x, affine[0], affine[1]})) b.output("", result);
  return std::move(b).finish();
}

class GroupNorms : public test::OnEveryDevice {};

TEST_P(GroupNorms, AreRecognisedAndKeepTheirNumbers) {
  // PyTorch's export, and the GroupNormalization operator.
  for (const Graph& graph : {norm_of_reshape({2, 2, 60}, {1, 2, 1}),
                             norm_of_reshape({2, 2, 3, 4, 5}, {1, 2, 3, 1, 1})}) {
    Graph recognized = graph;
    ASSERT_TRUE(recognize_group_norms(recognized));
    const auto norm = std::ranges::find_if(recognized.nodes, &Node::as<Norm>);
    EXPECT_EQ(norm->as<Norm>()->group, 3);
    EXPECT_EQ(norm->types[0].shape, (Shape{2, 6, 4, 5}));
    expect_matches_interpreter(graph);
  }
}

NETLAP_ON_EVERY_DEVICE(GroupNorms);

TEST(GroupNormPattern, NeedsWholeChannelsAndAScaleForEachChannel) {
  for (Graph graph :
       {norm_of_reshape({2, 4, 30}, {1, 4, 1}), norm_of_reshape({2, 2, 60}, {1, 1, 60}),
        norm_of_reshape({2, 2, 60}, {2, 2, 1}), norm_of_reshape({4, 3, 20}, {1, 3, 1})}) {
    EXPECT_FALSE(recognize_group_norms(graph));
  }
}

TEST(GroupNormPattern, StaysChannelsLastBetweenConvolutionsAndThroughUpsampling) {
  Builder b;
  const auto conv = [&](Value x) {
    return b.emit(Conv{Window::plain(2)},
                  {x, b.constant(random_uniform({DType::F32, {8, 8, 1, 1}}, 1))});
  };
  const Value x = b.reshape(conv(b.input("x", {DType::F32, {2, 8, 4, 4}})), {2, 2, 64});
  const Value affine = b.input("affine", {DType::F32, {1, 2, 1}});
  const Value y = b.reshape(b.emit(Norm{{2}}, {x, affine, affine}), {2, 8, 4, 1, 4});
  b.output("y", conv(b.reshape(b.broadcast(y, {2, 8, 4, 2, 4}), {2, 8, 8, 4})));
  const Program program =
      Compiler(test::emulated_gpu(), {}).outline(prepare(std::move(b).finish(), {}));
  for (const Launch& launch : std::span(program.launches).first(program.launches.size() - 1)) {
    const View& written = launch.outputs[0].view;
    if (written.count() < 256) continue;  // the statistics
    EXPECT_EQ(written.strides[1], 1) << launch.info.op << " writes " << to_string(written);
  }
}

}  // namespace
}  // namespace netlap
