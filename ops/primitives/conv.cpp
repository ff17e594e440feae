#include "ops/primitives/conv.h"

#include "ops/launch/call.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

TensorType forward_type(const Window& window, int64_t groups, const TensorType& x,
                        const TensorType& w) {
  const bool are_bytes = size_of(x.dtype) == 1 && size_of(w.dtype) == 1;
  if ((w.dtype != x.dtype && !are_bytes) || w.rank() != x.rank() || x.rank() < 3) {
    fail("x and weight need one type and one rank of at least 3, but are {} and {}", to_string(x),
         to_string(w));
  }
  if (groups < 1 || w.shape[0] % groups != 0) {
    fail("the weight {} cannot be split into {} groups", to_string(w), groups);
  }
  if (x.shape[1] % groups != 0 || x.shape[1] / groups != w.shape[1]) {
    fail("weight expects {} input channels{}, but x is {}", w.shape[1],
         groups > 1 ? fmt::format(" in each of {} groups", groups) : "", to_string(x));
  }
  Shape shape = window.output_shape(x.shape, spatial(w.shape));
  shape[1] = w.shape[0];
  return {x.dtype, shape};
}

std::string describe(const Window& window, int64_t groups, const std::string& rest) {
  const std::string text =
      to_string(window) + (groups > 1 ? fmt::format(" groups={}", groups) : "") + rest;
  return text.empty() ? text : text.substr(1);
}

double count_flops(const TensorType& y, const TensorType& w) {
  const int64_t taps = w.count() / std::max<int64_t>(w.shape[0], 1);
  return 2 * static_cast<double>(y.count()) * static_cast<double>(taps);
}

Layouts all_channels_last(std::span<const View> inputs) {
  const Axes order = channels_last(inputs[0].rank());
  return {{unless_dense(inputs[0], order), unless_dense(inputs[1], order)}, {order}};
}

}  // namespace

TensorType Conv::infer(Types inputs) const {
  expect_inputs(inputs, epilogue.input_count());
  const bool is_quantized = epilogue.scaled_to || size_of(inputs[0].dtype) == 1;
  if (!is_quantized) expect_float(inputs[0]);
  TensorType y = forward_type(window, groups, inputs[0], inputs[1]);
  if (is_quantized) y.dtype = quantized_result(inputs[0], inputs[1], epilogue);
  epilogue.check(inputs, y, 1);
  return y;
}

std::string Conv::attributes() const { return describe(window, groups, to_string(epilogue)); }

double Conv::flops(Types inputs, Types outputs) const { return count_flops(outputs[0], inputs[1]); }

Layouts Conv::layouts(std::span<const View> inputs, Types /*outputs*/) const {
  Layouts layouts = all_channels_last(inputs);
  epilogue.add_copies(inputs, layouts.outputs[0], layouts);
  return layouts;
}

TensorType ConvGradInput::infer(Types inputs) const {
  expect_inputs(inputs, 2);
  expect_float(inputs[0]);
  TensorType x{inputs[0].dtype, shape};
  expect_type("the input", inputs[0], forward_type(window, groups, x, inputs[1]));
  return x;
}

std::string ConvGradInput::attributes() const {
  return describe(window, groups, " x=" + to_string(shape));
}

double ConvGradInput::flops(Types inputs, Types /*outputs*/) const {
  return count_flops(inputs[0], inputs[1]);
}

Layouts ConvGradInput::layouts(std::span<const View> inputs, Types /*outputs*/) const {
  return all_channels_last(inputs);
}

TensorType ConvGradWeight::infer(Types inputs) const {
  expect_inputs(inputs, 2);
  expect_float(inputs[0]);
  TensorType w{inputs[0].dtype, shape};
  expect_type("the output's gradient", inputs[1], forward_type(window, groups, inputs[0], w));
  return w;
}

std::string ConvGradWeight::attributes() const {
  return describe(window, groups, " w=" + to_string(shape));
}

double ConvGradWeight::flops(Types inputs, Types outputs) const {
  return count_flops(inputs[1], outputs[0]);
}

Layouts ConvGradWeight::layouts(std::span<const View> inputs, Types /*outputs*/) const {
  return all_channels_last(inputs);
}

bool is_convolution(const Op& op) {
  return op.as<Conv>() || op.as<ConvGradInput>() || op.as<ConvGradWeight>();
}

std::optional<ConvProblem> ConvProblem::of(const Call& call) {
  const std::vector<View>& in = call.inputs;
  const View& out = call.outputs[0];
  if (const auto* op = call.op.as<Conv>()) {
    return ConvProblem{
        Product::of(call, op->epilogue), Result::Y, op->window, op->groups, in[0], in[1], out};
  }
  if (const auto* op = call.op.as<ConvGradInput>()) {
    return ConvProblem{Product::of(call, {}), Result::X, op->window, op->groups, out, in[1], in[0]};
  }
  if (const auto* op = call.op.as<ConvGradWeight>()) {
    return ConvProblem{Product::of(call, {}), Result::W, op->window, op->groups, in[0], out, in[1]};
  }
  return std::nullopt;
}

}  // namespace netlap
