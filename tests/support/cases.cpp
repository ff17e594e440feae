#include "tests/support/cases.h"

#include <cmath>
#include <functional>

#include "graph/candidates/candidate.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/pool.h"
#include "runtime/tensor/random.h"

namespace netlap::test {
namespace {

using Make = std::function<Values(Builder&, Value)>;

Case make_case(std::string name, const TensorType& type, double tolerance, const Make& make) {
  Builder b;
  for (const Value result : make(b, b.input("x", type))) b.output("", result);
  return {std::move(name), std::move(b).finish(), tolerance};
}

Values normalize(Builder& b, Value x, const Axes& axes, const Shape& affine) {
  const TensorType type{widened(b.dtype(x)), affine};
  return b.emit_all(Norm{axes}, {x, b.input("scale", type), b.input("bias", type)});
}

Values batch_norm_block(Builder& b, Value nhwc) {
  const Value x = from_channels_last(b, nhwc);
  Values results = normalize(b, x, {0, 2, 3}, {1, b.shape(x)[1], 1, 1});
  results[0] = to_channels_last(b, b.relu(b.add(results[0], x)));
  return results;
}

Make pooling(const Pool& pool, bool channels_last) {
  return [=](Builder& b, Value given) {
    const Value x = channels_last ? from_channels_last(b, given) : given;
    Values results = b.emit_all(pool, {x});
    results.push_back(b.emit(PoolGrad{pool, b.shape(x)}, results));
    return results;
  };
}

Values integer_arithmetic(Builder& b, Value bits) {
  const Value x =
      b.sub(b.mul(b.cast(b.iota(b.shape(bits), 1), b.dtype(bits)), 7.0), b.add(bits, 100.0));
  const Value odd = b.apply(Fn::Or, {x, 1.0});
  return {b.div(x, 3.0),
          b.apply(Fn::Rem, {100.0, odd}),
          b.reduce(Fn::Min, x, {1}),
          b.apply(Fn::ShiftLeft, {x, bits}),
          b.reduce(Fn::Max, b.less(x, 0.0), {0}),
          b.apply(Fn::Uniform, {b.cast(bits, DType::I64), b.cast(x, DType::I64)})};
}

Values every_float_function(Builder& b, Value x) {
  Values results;
  for (auto fn = Fn::Neg; fn != Fn::Cast; fn = static_cast<Fn>(static_cast<int>(fn) + 1)) {
    if (!accepts(info_of(fn).domain, DType::F32)) continue;
    const Value inside = b.add(b.mul(x, 0.4), fn == Fn::Acosh ? 1.5 : 0.5);
    results.push_back(info_of(fn).arity == 1 ? b.apply(fn, {inside}) : b.apply(fn, {inside, x}));
  }
  return results;
}

}  // namespace

std::vector<Case> kernel_cases() {
  using enum DType;
  const auto sum = [](const Axes& axes) {
    return [=](Builder& b, Value x) { return Values{b.sum(b.mul(x, x), axes)}; };
  };
  const auto layer_norm = [](Builder& b, Value x) {
    return normalize(b, x, {1}, {1, b.shape(x)[1]});
  };
  const auto softmax = [](int64_t axis) {
    return [=](Builder& b, Value x) { return b.emit_all(Softmax{axis}, {x}); };
  };
  const auto image = [](Builder& b, Value x) {
    return Values{b.pad(to_channels_last(b, b.cast(x, F16)), Shape(4), {0, 0, 0, 1})};
  };
  const auto upsampled = [](Builder& b, Value x) {
    return Values{b.neg(b.emit(Pad{{1, 0, 8}, {2, 3, 1}, {9, 13, 32}}, {x}))};
  };
  const auto transposed = [](Builder& b, Value x) { return Values{b.swap_axes(x, 1, 2)}; };
  const auto misaligned = [](Builder& b, Value x) {
    return Values{
        b.add(b.slice(x, 1, 1, 16), b.mul(b.slice(x, 1, 4, 16), b.slice(x, 1, 23, 16, -1)))};
  };
  const Window strided{{2, 2}, {1, 1}, {1, 1}, {1, 1}};
  const Window uneven{{2, 1}, {2, 1}, {1, 0}, {2, 1}};
  return {
      make_case("batch_norm_f16", {F16, {4, 30, 30, 24}}, 2e-3, batch_norm_block),
      make_case("batch_norm_bf16", {BF16, {2, 7, 7, 328}}, 1e-2, batch_norm_block),
      make_case("batch_norm_f32", {F32, {3, 31, 29, 5}}, 1e-5, batch_norm_block),
      make_case("layer_norm_f16", {F16, {9, 768}}, 1e-3, layer_norm),
      make_case("layer_norm_long", {F32, {2, 12001}}, 1e-5, layer_norm),
      make_case("layer_norm_f64", {F64, {70, 6}}, 1e-12, layer_norm),
      make_case("softmax_rows", {F32, {5, 1000}}, 1e-5, softmax(1)),
      make_case("softmax_columns", {F32, {3, 21, 40}}, 1e-5, softmax(1)),
      make_case("sum_of_all", {F32, {100003}}, 1e-5, sum({0})),
      make_case("sum_around_channels", {F32, {40, 3, 600}}, 1e-5, sum({0, 2})),
      make_case("sum_of_positions", {F16, {3, 49, 256}}, 1e-3, sum({1})),
      make_case("image_to_4_channels", {F32, {2, 3, 10, 14}}, 0, image),
      make_case("padding_between", {F16, {4, 5, 16}}, 0, upsampled),
      make_case("transpose", {F16, {2, 40, 72}}, 0, transposed),
      make_case("misaligned_slices", {F16, {5, 24}}, 1e-3, misaligned),
      make_case("integers_i64", {I64, {3, 40}}, 0, integer_arithmetic),
      make_case("integers_i8", {I8, {3, 40}}, 0, integer_arithmetic),
      make_case("float_functions", {F32, {300}}, 1e-5, every_float_function),
      make_case("max_pool", {F16, {2, 11, 12, 16}}, 1e-3,
                pooling({Pool::Kind::Max, {3, 3}, strided, true}, true)),
      make_case("max_pool_dilated", {F32, {2, 3, 9, 8}}, 1e-6,
                pooling({Pool::Kind::Max, {3, 2}, uneven, true}, false)),
      make_case("average_pool", {F32, {2, 9, 8, 12}}, 1e-6,
                pooling({Pool::Kind::Average, {3, 2}, uneven}, true)),
  };
}

namespace {

Value product(Builder& b, const Op& op, const Values& inputs) {
  b.set_origin(Origin({"product", "MatMul"}));
  const Value result = b.emit(op, inputs);
  b.set_origin({});
  return result;
}

Value other(Builder& b, Value like, const Shape& shape) {
  return b.input(std::to_string(b.graph().size()), {b.dtype(like), shape});
}

/// Convolutions as implicit GEMMs, and a product with an epilogue of its own.
std::vector<Case> gathered_chain_cases() {
  const auto silu_of_conv = [&](const Shape& taps, const Window& window) {
    return [&, taps, window](Builder& b, Value last) {
      Shape w = {104, b.shape(last).back()};
      w.insert(w.end(), taps.begin(), taps.end());
      const Value x = b.transpose(last, inverse(channels_last(b.rank(last))));
      const Value y =
          product(b, Conv{window, 1, {.bias = true}}, {x, other(b, x, w), other(b, x, {w[0]})});
      return Values{b.transpose(b.mul(y, b.apply(Fn::Sigmoid, {y})), channels_last(b.rank(y)))};
    };
  };
  const auto gradient_sums = [&](Builder& b, Value nhwc) {
    const Window window{{1, 1}, {2, 1}, {1, 0}, {2, 1}};
    const Value dx = product(b, ConvGradInput{window, 1, {2, 96, 10, 9}},
                             {from_channels_last(b, nhwc), other(b, nhwc, {72, 96, 3, 2})});
    const Value g = b.mul(to_channels_last(b, dx), other(b, nhwc, {2, 10, 9, 96}));
    return Values{g, b.sum(b.widen(g), {0, 1, 2})};
  };
  const auto own_epilogue = [&](Builder& b, Value x) {
    const Value y =
        product(b, MatMul{{true, true, Fn::Relu}},
                {x, other(b, x, {40, 128}), other(b, x, {128}), other(b, x, {130, 128})});
    return Values{b.matmul(b.swap_axes(b.apply(Fn::Tanh, {y}), 0, 1), y)};
  };
  return {make_case("dilated_1d", {DType::F16, {2, 75, 32}}, 1e-3,
                    silu_of_conv({3}, {{1}, {5}, {5}, {5}})),
          make_case("strided_2d", {DType::F16, {3, 14, 11, 72}}, 1e-3,
                    silu_of_conv({3, 2}, {{2, 1}, {1, 2}, {1, 2}, {0, 1}})),
          make_case("strided_3d", {DType::BF16, {2, 4, 5, 8, 40}}, 1e-2,
                    silu_of_conv({2, 1, 3}, {{1, 2, 3}, {1, 1, 1}, {1, 0, 1}, {0, 0, 1}})),
          make_case("many_images", {DType::F16, {37, 28, 28, 128}}, 1e-3,
                    silu_of_conv({3, 3}, Window::plain(2, 1))),
          make_case("gradient_sums", {DType::F16, {2, 9, 9, 72}}, 2e-3, gradient_sums),
          make_case("own_epilogue", {DType::F16, {130, 40}}, 1e-3, own_epilogue)};
}

}  // namespace

std::vector<Case> chain_cases() {
  const auto statistics = [&](Builder& b, Value nhwc) {
    const Value w = other(b, nhwc, {128, b.shape(nhwc).back(), 1, 1});
    const Value y = product(b, Conv{Window::plain(2)}, {from_channels_last(b, nhwc), w});
    return batch_norm_block(b, to_channels_last(b, y));
  };
  const auto masked_gradient = [&](Builder& b, Value nhwc) {
    const Value dx = product(b, ConvGradInput{Window::plain(2), 1, {3, 256, 10, 10}},
                             {from_channels_last(b, nhwc), other(b, nhwc, {136, 256, 1, 1})});
    const Value skipped =
        b.emit(Pad{Shape(4), {1, 2, 2, 1}, {3, 10, 10, 256}}, {other(b, nhwc, {3, 5, 5, 256})});
    const Value y = other(b, nhwc, {3, 10, 10, 256});
    const Value g = b.where(b.less(0.0, y), b.add(to_channels_last(b, dx), skipped), 0.0);
    return Values{g, b.sum(b.mul(b.widen(g), b.widen(y)), {0, 1, 2})};
  };
  const auto linear = [&](Builder& b, Value x, int64_t columns) {
    return product(b, MatMul{{.bias = true}},
                   {x, other(b, x, {b.shape(x).back(), columns}), other(b, x, {columns})});
  };
  const auto gelu = [&](Builder& b, Value x) {
    return Values{b.apply(Fn::Gelu, {linear(b, x, 128)})};
  };
  const auto kept_gelu = [&](Builder& b, Value x) {
    const Value before = linear(b, x, 256);
    // The product is read again by a second one, as it would be in a backward pass.
    const Value after = b.apply(Fn::Gelu, {before});
    return Values{b.matmul(b.swap_axes(after, 0, 1), before)};
  };
  const auto gated_silu = [&](Builder& b, Value x) {
    const Value y = linear(b, x, 232);
    return Values{b.mul(b.mul(y, b.apply(Fn::Sigmoid, {y})), other(b, x, b.shape(y)))};
  };
  const auto layer_scale = [&](Builder& b, Value x) {
    const Value y = b.widen(linear(b, x, 96));
    const Value kept_samples = other(b, y, {b.shape(x)[0], 1, 1});
    return Values{b.add(b.mul(b.mul(y, other(b, y, {96})), kept_samples), other(b, y, b.shape(y)))};
  };
  const auto gelu_gradient = [&](Builder& b, Value dy) {
    const Value w = b.swap_axes(other(b, dy, {384, b.shape(dy)[1]}), 0, 1);
    const Value dx = b.widen(product(b, MatMul{}, {dy, w}));
    const Value x = b.widen(other(b, dy, b.shape(dx)));
    const Value below = b.mul(b.add(b.apply(Fn::Erf, {b.mul(x, 0.70710678)}), 1.0), 0.5);
    const Value density = b.mul(b.exp(b.mul(b.mul(x, x), -0.5)), 0.39894228);
    const Value g = b.mul(dx, b.add(below, b.mul(x, density)));
    return Values{b.cast(g, b.dtype(dy)), b.sum(g, {0})};
  };
  const auto packed_mask = [&](Builder& b, Value dy) {
    // A ReLU's result this large is stored for the product that reads it, and as bits for the mask.
    const Value y = b.relu(other(b, dy, {b.shape(dy)[0], 128}));
    const Value later = b.matmul(y, other(b, dy, {128, 8}));
    const Value dx = product(b, MatMul{}, {b.add(dy, later), other(b, dy, {8, 128})});
    return Values{b.where(b.less(0.0, y), dx, 0.0)};
  };
  std::vector<Case> cases = {
      make_case("statistics", {DType::F16, {2, 13, 11, 72}}, 2e-3, statistics),
      make_case("masked_gradient", {DType::F16, {3, 10, 10, 136}}, 1e-3, masked_gradient),
      make_case("gelu", {DType::BF16, {2, 64, 64}}, 1e-2, gelu),
      make_case("gelu_of_one_row", {DType::F16, {1, 400}}, 1e-3, gelu),
      make_case("kept_gelu", {DType::F16, {130, 40}}, 1e-3, kept_gelu),
      make_case("gated_silu", {DType::F16, {270, 136}}, 1e-3, gated_silu),
      make_case("layer_scale", {DType::BF16, {6, 128, 24}}, 1e-2, layer_scale),
      make_case("gelu_gradient", {DType::F16, {140, 72}}, 1e-3, gelu_gradient),
      make_case("packed_mask", {DType::F16, {4100, 8}}, 1e-3, packed_mask),
      make_case("gelu_of_many_tiles", {DType::F16, {40000, 200}}, 1e-3, gelu),
      make_case("many_gelu_gradients", {DType::F16, {20000, 136}}, 1e-3, gelu_gradient),
      make_case("many_tiles", {DType::F16, {9, 99, 99, 200}}, 2e-3, statistics)};
  std::ranges::move(gathered_chain_cases(), std::back_inserter(cases));
  return cases;
}

std::vector<Case> image_cases() {
  const auto layer = [](const Shape& w, const Window& window, const std::optional<Pool>& pool) {
    return [=](Builder& b, Value nhwc) {
      Values inputs = {from_channels_last(b, nhwc), b.input("w", {b.dtype(nhwc), w})};
      if (pool) inputs.push_back(b.input("bias", {b.dtype(nhwc), {w[0]}}));
      b.set_origin(Origin({"product", "Conv"}));
      const Value y =
          b.emit(Conv{window, 1, pool ? Epilogue{true, false, Fn::Relu} : Epilogue{}}, inputs);
      return Values{to_channels_last(b, pool ? b.emit(*pool, {y}) : y)};
    };
  };
  const auto halving = [](int64_t pad) { return Window{{2, 2}, {1, 1}, {pad, pad}, {pad, pad}}; };
  const Pool overlapping{Pool::Kind::Max, {3, 3}, halving(1)};
  return {make_case("resnet", {DType::F16, {8, 224, 224, 4}}, 1e-3,
                    layer({64, 4, 7, 7}, halving(3), overlapping)),
          make_case("thumbnail", {DType::BF16, {1, 30, 38, 4}}, 1e-2,
                    layer({64, 4, 7, 7}, halving(3), overlapping)),
          make_case("wide", {DType::BF16, {2, 37, 501, 4}}, 1e-2,
                    layer({128, 4, 7, 7}, halving(3), overlapping)),
          make_case("small_filter", {DType::F16, {3, 21, 30, 4}}, 1e-3,
                    layer({64, 4, 3, 3}, {{1, 2}, {1, 1}, {1, 0}, {1, 1}},
                          Pool{Pool::Kind::Max, {2, 2}, halving(0)})),
          make_case("unpooled", {DType::F16, {9, 120, 230, 4}}, 1e-3,
                    layer({64, 4, 5, 5}, halving(2), std::nullopt))};
}

std::vector<Case> pair_cases() {
  const auto layer = [](Builder& b, Value x, int64_t outputs, Epilogue epilogue,
                        Value residual = {}) {
    const auto weights = [&](const Shape& shape, double bound) {
      return b.constant(random_uniform({b.dtype(x), shape}, b.graph().size(), -bound, bound));
    };
    const int64_t depth = b.shape(x)[1];
    const bool is_conv = b.rank(x) > 2;
    Values inputs = {x, weights(is_conv ? Shape{outputs, depth, 1, 1} : Shape{depth, outputs},
                                2 / std::sqrt(depth))};
    if (epilogue.bias) inputs.push_back(weights({outputs}, 1));
    if (residual) inputs.push_back(residual);
    b.set_origin(Origin({"product", "Conv"}));
    return b.emit(is_conv ? Op(Conv{Window::plain(2), 1, epilogue}) : Op(MatMul{epilogue}), inputs);
  };
  const auto blocks = [=](int64_t wide, int64_t next, int64_t shortcut) {
    return [=](Builder& b, Value nhwc) {
      Shape shape = b.shape(nhwc);
      shape.back() = shortcut > 0 ? shortcut : wide;
      Value skipped = from_channels_last(b, b.input("skipped", {b.dtype(nhwc), shape}));
      if (shortcut > 0) skipped = layer(b, skipped, wide, {true});
      const Value y = layer(b, from_channels_last(b, nhwc), wide, {true, true, Fn::Relu}, skipped);
      Values results = {to_channels_last(b, y)};
      if (next > 0)
        results.push_back(to_channels_last(b, layer(b, y, next, {true, false, Fn::Relu})));
      // A product that the model returns is not chained, so the wide one gets a later reader.
      if (next > 0) results[0] = b.neg(results[0]);
      return results;
    };
  };
  const auto perceptron = [=](Builder& b, Value x) {
    return Values{layer(b, layer(b, x, 320, {false, false, Fn::Relu}), 64, {})};
  };
  return {make_case("residual", {DType::F16, {12, 57, 55, 64}}, 1e-3, blocks(256, 64, 0)),
          make_case("shortcut", {DType::BF16, {2, 9, 7, 64}}, 1e-2, blocks(256, 128, 64)),
          make_case("shortcut_alone", {DType::F16, {3, 9, 7, 128}}, 1e-3, blocks(128, 0, 64)),
          make_case("streamed", {DType::F16, {45, 28, 27, 128}}, 1e-3, blocks(512, 128, 0)),
          make_case("streamed_wide", {DType::F16, {1, 19, 19, 128}}, 1e-3, blocks(512, 256, 0)),
          make_case("perceptron", {DType::F16, {300, 128}}, 1e-3, perceptron)};
}

Graph ConvCase::graph(ConvProblem::Result result, DType dtype) const {
  Builder b;
  b.set_origin(Origin({"conv", "Conv"}));
  const auto operand = [&](const char* role, const Shape& shape) {
    return b.input(role, {dtype, shape});
  };
  Shape y = window.output_shape(x, spatial(w));
  y[1] = w[0];
  if (result == ConvProblem::Result::Y) {
    b.output("y",
             b.emit(Conv{window, groups, {true, true, Fn::Relu}},
                    {operand("x", x), operand("w", w), operand("bias", {w[0]}), operand("z", y)}));
  } else if (result == ConvProblem::Result::X) {
    b.output("dx", b.emit(ConvGradInput{window, groups, x}, {operand("dy", y), operand("w", w)}));
  } else {
    b.output("dw", b.emit(ConvGradWeight{window, groups, w}, {operand("x", x), operand("dy", y)}));
  }
  return std::move(b).finish();
}

std::vector<ConvCase> conv_cases() {
  return {
      {"pointwise", {2, 16, 5, 6}, {24, 16, 1, 1}, Window::plain(2)},
      {"pointwise_strided", {2, 8, 7, 6}, {16, 8, 1, 1}, {{2, 2}, {1, 1}, {0, 0}, {0, 0}}},
      {"patches", {2, 3, 9, 8}, {8, 3, 4, 2}, {{4, 2}, {1, 1}, {0, 0}, {0, 0}}},
      {"stem", {2, 3, 14, 13}, {9, 3, 7, 7}, {{2, 2}, {1, 1}, {3, 3}, {3, 2}}},
      {"dilated", {2, 8, 13, 12}, {8, 8, 3, 3}, {{1, 1}, {4, 2}, {4, 3}, {4, 1}}},
      {"long_grouped", {2, 8, 70}, {12, 4, 40}, {{1}, {1}, {20}, {19}}, 2},
      {"tiny_filter", {1, 1, 400}, {4, 1, 8}, {{2}, {1}, {3}, {2}}},
      {"depthwise_3d", {1, 8, 4, 5, 6}, {8, 1, 3, 3, 3}, Window::plain(3, 1), 8},
  };
}

std::vector<ConvCase> row_cases() {
  return {
      {"many_segments", {2, 96, 21, 250}, {96, 96, 5, 5}, Window::plain(2, 2)},
      {"dilated", {1, 96, 9, 128}, {96, 96, 2, 5}, {{1, 1}, {3, 32}, {1, 64}, {2, 64}}},
      {"groups_of_planes", {3, 192, 1, 45}, {128, 192, 1, 3}, {{1, 1}, {1, 3}, {0, 1}, {0, 2}}},
  };
}

}  // namespace netlap::test
