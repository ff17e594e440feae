#include "ops/primitives/attention.h"

#include <algorithm>
#include <cmath>

#include "ops/launch/call.h"
#include "ops/primitives/views.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// Heads inside positions: how projections give their results and want their operands.
Axes position_major() { return {0, 2, 1, 3}; }

/// Any order of the outer axes will do.
std::optional<Axes> unless_aligned_rows(const View& view) {
  return has_aligned_rows(view) ? std::nullopt : unless_dense(view, position_major());
}

Shape score_shape(Types inputs) {
  const Shape& q = inputs[0].shape;
  return {q[0], q[1], q[2], inputs[1].shape[2]};
}

/// The operations in a product that pairs each query with each key it sees, over `depth` terms.
double product_flops(const Attention& attention, Types inputs, int64_t depth) {
  const Shape scores = score_shape(inputs);
  const auto queries = static_cast<double>(scores[2]);
  const auto keys = static_cast<double>(scores[3]);
  const double square = std::min(queries, keys);
  const double pairs =
      attention.causal ? square * (square + 1) / 2 + (queries - square) * keys : queries * keys;
  return 2 * static_cast<double>(scores[0] * scores[1] * depth) * pairs;
}

void expect_broadcasts(std::string_view role, const TensorType& found, const TensorType& whole) {
  expect_type(role, Broadcast{whole.shape}.infer({&found, 1}), whole);
}

}  // namespace

bool has_aligned_rows(const View& view) {
  bool fits = view.strides[3] == 1 && view.alignment() >= 16;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t bytes = view.strides[axis] * size_of(view.dtype);
    fits = fits && (view.shape[axis] == 1 || (bytes > 0 && bytes % 16 == 0));
  }
  return fits;
}

const Attention* plain_attention_of(const Call& call) {
  const auto* gradient = call.op.as<AttentionGrad>();
  const Attention* op = gradient ? &gradient->attention : call.op.as<Attention>();
  if (!op || !op->safe || op->masked) return nullptr;
  return op->dropout && call.inputs[op->keep_input()].dtype == DType::Bool ? nullptr : op;
}

int64_t heads_in_group(const Call& call) {
  return call.inputs[0].shape[1] / call.inputs[1].shape[1];
}

std::vector<TensorType> Attention::infer(Types inputs) const {
  expect_inputs(inputs, input_count());
  const TensorType& q = inputs[0];
  const TensorType& k = inputs[1];
  const TensorType& v = inputs[2];
  expect_float(q);
  if (q.rank() != 4 || k.rank() != 4 || v.rank() != 4) {
    fail("queries, keys and values must be [batch, heads, positions, size], but are {}, {} and {}",
         to_string(q), to_string(k), to_string(v));
  }
  const bool is_grouped = !with_statistics && k.shape[1] > 0 && q.shape[1] % k.shape[1] == 0;
  const int64_t heads = (is_grouped ? k : q).shape[1];
  expect_type("the keys", k, {q.dtype, {q.shape[0], heads, k.shape[2], q.shape[3]}});
  expect_type("the values", v, {q.dtype, {q.shape[0], heads, k.shape[2], v.shape[3]}});
  if (masked && !biased) fail("a mask needs a bias to take the place of the scores that it hides");
  if (biased) {
    const TensorType& bias = inputs[kBiasInput];
    const DType dtype = bias.dtype == q.dtype ? q.dtype : widened(q.dtype);
    expect_broadcasts("the broadcast bias", bias, {dtype, score_shape(inputs)});
  }
  if (masked) {
    expect_broadcasts("the broadcast mask", inputs[kMaskInput], {DType::Bool, score_shape(inputs)});
  }
  if (dropout) {
    TensorType keep{DType::Bool, score_shape(inputs)};
    if (inputs[keep_input()].dtype == DType::I32) {
      keep = {DType::I32, {q.shape[0], q.shape[1], q.shape[2], ceil_div(k.shape[2], 32)}};
    }
    expect_type("the kept weights", inputs[keep_input()], keep);
  }
  std::vector<TensorType> outputs = {{q.dtype, {q.shape[0], q.shape[1], q.shape[2], v.shape[3]}}};
  if (with_statistics) outputs.push_back({widened(q.dtype), reduced_shape(q.shape, {3})});
  return outputs;
}

std::string Attention::attributes() const {
  return fmt::format("scale={}{}{}{}{}{}{}", scale, causal ? " causal" : "", safe ? "" : " unsafe",
                     biased ? " +bias" : "", masked ? " +mask" : "",
                     dropout ? fmt::format(" +dropout*{}", kept_scale) : "",
                     with_statistics ? " +statistics" : "");
}

double Attention::flops(Types inputs, Types /*outputs*/) const {
  return product_flops(*this, inputs, inputs[0].shape[3] + inputs[2].shape[3]);
}

Layouts Attention::layouts(std::span<const View> inputs, Types /*outputs*/) const {
  Layouts layouts{{}, {position_major()}};
  for (const View& view : inputs.first(3)) {
    layouts.copies.push_back(unless_aligned_rows(view));
  }
  if (biased) {
    const View& bias = inputs[kBiasInput];
    const bool has_padded_rows = bias.shape[3] % 8 != 0 && has_aligned_rows(bias);
    layouts.copies.push_back(has_padded_rows ? std::nullopt : unless_dense(bias, all_axes(4)));
  }
  layouts.copies.resize(input_count());
  if (with_statistics) layouts.outputs.push_back(all_axes(4));
  return layouts;
}

TrialInputs Attention::trial_inputs(Types inputs) const {
  // This gives the scores a deviation of 1, whatever the scale and the head size. Far smaller ones
  // would make all weights equal, and far larger ones would leave a single key.
  const double radius = std::sqrt(3 / (scale * std::sqrt(inputs[0].shape[3])));
  const Interval range = Interval::around_zero(std::clamp(radius, 0.01, 100.0));
  // Fused kernels round the weights, and their gradients, to 16 bits between the products.
  TrialInputs trial{.ranges = {{0, range}, {1, range}}, .tolerance_factor = 4};
  // The noise has 24 random bits, so the ends are odd in order to vary the lowest ones too.
  if (dropout) trial.ranges[keep_input()] = Interval::around_zero(1'999'999'999);
  return trial;
}

std::vector<TensorType> AttentionGrad::infer(Types inputs) const {
  const size_t count = attention.input_count();
  expect_inputs(inputs, count + 3);
  Attention forward = attention;
  forward.with_statistics = true;
  const std::vector<TensorType> expected = forward.infer(inputs.first(count));
  expect_type("the output", inputs[count], expected[0]);
  expect_type("the statistics", inputs[count + 1], expected[1]);
  expect_type("the output's gradient", inputs[count + 2], expected[0]);
  std::vector<TensorType> outputs(inputs.begin(), inputs.begin() + 3);
  if (with_bias_gradient) {
    outputs.push_back({inputs[Attention::kBiasInput].dtype, score_shape(inputs)});
  }
  return outputs;
}

std::string AttentionGrad::attributes() const {
  return attention.attributes() + (with_bias_gradient ? " +bias-gradient" : "");
}

double AttentionGrad::flops(Types inputs, Types outputs) const {
  return 2 * attention.flops(inputs, outputs);
}

Layouts AttentionGrad::layouts(std::span<const View> inputs, Types outputs) const {
  const size_t count = attention.input_count();
  Layouts layouts{attention.layouts(inputs, outputs).copies,
                  std::vector<Axes>(3, position_major())};
  layouts.copies.push_back(unless_dense(inputs[count], position_major()));
  layouts.copies.push_back(unless_dense(inputs[count + 1], all_axes(4)));
  layouts.copies.push_back(unless_dense(inputs[count + 2], position_major()));
  if (with_bias_gradient) layouts.outputs.push_back(all_axes(4));
  return layouts;
}

TrialInputs AttentionGrad::trial_inputs(Types inputs) const {
  TrialInputs trial = attention.trial_inputs(inputs);
  const size_t count = attention.input_count();
  const auto keys = static_cast<double>(inputs[1].shape[2]);
  // The log-sum-exp of that many such scores is about log(keys) + 1/2.
  trial.ranges[count + 1] = {std::log(keys), std::log(keys) + 1};
  // A score's gradient shrinks with the number of keys. Like a loss scale, this keeps it from
  // becoming subnormal in FP16.
  trial.ranges[count + 2] = Interval::around_zero(std::clamp(keys / 256, 1.0, 256.0));
  return trial;
}

TensorType HiddenRowsGrad::infer(Types inputs) const {
  expect_inputs(inputs, masked ? mask_input() + 1 : mask_input());
  const TensorType gradient =
      AttentionGrad{attention}.infer(inputs.first(rows_input()))[of_keys ? 1 : 0];
  const Shape scores = score_shape(inputs);
  expect_broadcasts("the hidden rows", inputs[rows_input()],
                    {DType::Bool, reduced_shape(scores, {3})});
  expect_type("the gradient", inputs[gradient_input()], gradient);
  if (masked) expect_broadcasts("the broadcast mask", inputs[mask_input()], {DType::Bool, scores});
  return gradient;
}

std::string HiddenRowsGrad::attributes() const {
  return fmt::format("{} {}{}", of_keys ? "dk" : "dq", attention.attributes(),
                     masked ? " +mask" : "");
}

Layouts HiddenRowsGrad::layouts(std::span<const View> inputs, Types outputs) const {
  Layouts layouts{AttentionGrad{attention}.layouts(inputs, outputs).copies, {position_major()}};
  layouts.copies.resize(inputs.size());
  layouts.copies[gradient_input()] = unless_dense(inputs[gradient_input()], position_major());
  return layouts;
}

}  // namespace netlap
