// A widening convolution joined to its batch norm, against the two apart.
#include <gmock/gmock.h>

#include "graph/autodiff/gradients.h"
#include "graph/passes/join_conv_norms.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/norm.h"
#include "runtime/tensor/random.h"
#include "tests/support/described_gpus.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

using enum DType;

struct Layer {
  DType dtype = F16;
  Shape x = {256, 64, 56, 56};
  int64_t filters = 256;
  Window window = Window::plain(2);

  Graph graph() const {
    Builder b;
    const Value y = b.emit(Conv{window, 1, {.bias = true}},
                           {b.input("x", {dtype, x}), b.input("w", {dtype, {filters, x[1], 1, 1}}),
                            b.input("bias", {dtype, {filters}})});
    const TensorType affine{widened(dtype), {1, filters, 1, 1}};
    const Values results =
        b.emit_all(Norm{{0, 2, 3}}, {y, b.input("scale", affine), b.input("shift", affine)});
    for (const Value result : results) b.output("", result);
    return std::move(b).finish();
  }

  bool is_joined(const Target& target = test::h100()) const {
    Graph joined = graph();
    const bool changed = join_conv_norms(joined, target);
    verify(joined);
    return changed && joined.count<ConvNorm>() == 1 && joined.count<Conv>() == 0;
  }
};

TEST(ConvNorms, AreJoinedWhereTheCardsMemoryIsSlowEnough) {
  const Layer layer{.x = {64, 128, 28, 28}, .filters = 512};
  Target target = test::h100();
  target.rates.bytes_per_second = 4.8e12;  // an H200's
  EXPECT_TRUE(layer.is_joined(target));
  target.rates.bytes_per_second *= 2;
  EXPECT_FALSE(layer.is_joined(target));
}

TEST(ConvNorms, OnlyALargeWideningConvolutionIn16BitsIsJoined) {
  EXPECT_TRUE(Layer{}.is_joined());
  EXPECT_FALSE(Layer{.dtype = F32}.is_joined());
  EXPECT_FALSE((Layer{.x = {2, 64, 56, 56}}.is_joined()));
  EXPECT_FALSE((Layer{.x = {1, 64, 1, 1'000'003}}.is_joined()));
  EXPECT_FALSE(Layer{.filters = 64}.is_joined());
  EXPECT_FALSE(Layer{.window = Window::plain(2, 1)}.is_joined());
}

/// The result, the statistics, and the gradients for `dy`, with the two ops joined or apart.
Graph with_gradients(const std::vector<Tensor>& given, DType dtype, bool joined) {
  Builder b;
  Values in;
  for (const Tensor& tensor : given) {
    const DType type = tensor.dtype() == F32 ? widened(dtype) : dtype;
    in.push_back(b.input(std::to_string(in.size()), {type, tensor.shape()}));
  }
  const Value dy = in.back();
  in.pop_back();
  const Values results =
      joined ? b.emit_all(ConvNorm{.blocks = 128}, in)
             : b.emit_all(Norm{{0, 2, 3}},
                          {b.emit(Conv{Window::plain(2)}, {in[0], in[1]}), in[2], in[3]});
  for (const Value result : results) b.output("", result);
  const Values gradients = add_gradients(b, results[0], dy, in);
  for (const Value gradient : gradients) b.output("", gradient);
  // What the norm before would sum. It shows an error that all positions share.
  const Value is_large = b.cast(b.less(0.5, in[0]), widened(dtype));
  b.output("", b.sum(b.mul(b.widen(gradients[0]), is_large), {0, 2, 3}));
  return std::move(b).finish();
}

class JoinedNorms : public test::OnEveryDevice {};

TEST_P(JoinedNorms, AreAsAccurateAsTheTwoApart) {
  const int64_t batch = GetParam() == "emulated" ? 2 : 48;
  for (const auto& [dtype, gradient] : {std::pair(F16, 1.0), {F16, 2e-4}, {BF16, 1.0}}) {
    const std::vector<Tensor> given = {
        random_uniform({dtype, {batch, 16, 32, 32}}, 1, 0, 1),
        random_uniform({dtype, {64, 16, 1, 1}}, 2, -0.3, 0.3),
        random_uniform({F32, {1, 64, 1, 1}}, 3), random_uniform({F32, {1, 64, 1, 1}}, 4),
        random_uniform({dtype, {batch, 64, 32, 32}}, 5, -gradient, gradient)};
    std::vector<Tensor> exact;
    for (const Tensor& tensor : given) exact.push_back(tensor.cast(F64));
    exact = test::interpret(with_gradients(given, F64, false), exact);
    const auto apart = run(with_gradients(given, dtype, false), given, {.tune = false});
    const auto joined = run(with_gradients(given, dtype, true), given, {.tune = false});
    for (size_t i = 0; i < exact.size(); ++i) {
      const auto error = [&](const Tensor& found) {
        return relative_error(found.cast(F64), exact[i]);
      };
      // The floor is for the FP32 statistics, in which the rounding of the two apart averages out.
      EXPECT_LT(error(joined[i]), std::max(2 * error(apart[i]), 1e-4))
          << name_of(dtype) << ", gradients up to " << gradient << ", output " << i;
    }
  }
}

NETLAP_ON_EVERY_DEVICE(JoinedNorms);

}  // namespace
}  // namespace netlap
