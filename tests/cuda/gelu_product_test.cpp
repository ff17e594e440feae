#include <gmock/gmock.h>

#include <cmath>

#include "graph/ir/builder.h"
#include "graph/lower/lower.h"
#include "graph/prepare.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/cuda/driver/nvrtc.h"
#include "ops/primitives/chained.h"
#include "runtime/tensor/random.h"
#include "tests/support/described_gpus.h"
#include "tests/support/devices.h"

namespace netlap::cuda {
namespace {

struct Layer {
  DType dtype = DType::F16;
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  bool transposed = false;
  bool biased = true;

  Graph graph(Fn activation = Fn::Gelu) const {
    Builder b;
    b.set_origin(Origin({"product", "MatMul", ""}));
    const double bound = 6 / std::sqrt(depth);
    const Shape shape = transposed ? Shape{columns, depth} : Shape{depth, columns};
    const Value w = b.constant(random_uniform({dtype, shape}, 1, -bound, bound));
    Value y = b.matmul(b.input("x", {dtype, {rows, depth}}), transposed ? b.swap_axes(w, 0, 1) : w);
    if (biased) y = b.add(y, b.constant(random_uniform({dtype, {columns}}, 2)));
    b.output("y", b.apply(activation, {y}));
    return std::move(b).finish();
  }

  std::optional<std::string> source_on_h100(Fn activation = Fn::Gelu) const {
    const std::vector<Call> calls = lower(prepare(graph(activation), {}), {}).calls;
    const Call call = Chained{calls.at(0), calls.at(1)}.call();
    for (const OwnKernel& kernel : own_kernels(call, test::h100())) {
      if (kernel.name == "wgmma-gelu") return source_of(kernel.stages[0], call);
    }
    return std::nullopt;
  }
};

TEST(Nvrtc, CompilesTheGeluProduct) {
  const Layer layer{DType::F16, 24000, 768, 3072};
  EXPECT_THAT(compile_to_cubin(layer.source_on_h100().value(), test::h100()),
              testing::StartsWith("\177ELF"));
  EXPECT_FALSE(layer.source_on_h100(Fn::Sigmoid));
  EXPECT_FALSE((Layer{DType::F16, 8, 8, 64}.source_on_h100()));
}

class GeluProducts : public test::OnEveryDevice {};

TEST_P(GeluProducts, MatchTheInterpreter) {
  if (!backend()->target().features.wgmma) GTEST_SKIP() << "the kernel is Hopper's";
  // In the second, each warpgroup takes several tiles and the ring of stages wraps around.
  for (const Layer& layer :
       {Layer{DType::BF16, 70, 40, 128, true, false}, Layer{DType::F16, 8400, 200, 1280}}) {
    expect_matches_interpreter(layer.graph(), layer.dtype == DType::F16 ? 1e-3 : 1e-2,
                               {.tune = false, .pins = {{"product", "wgmma-gelu"}}});
  }
}

INSTANTIATE_TEST_SUITE_P(, GeluProducts, testing::Values("gpu"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace netlap::cuda
