// Operators that carry a state from one token to the next.
#include "models/onnx/contrib/contrib.h"
#include "models/onnx/contrib/integer_products.h"

namespace netlap::onnx {
namespace {

Items linear_attention(Builder& b, const Site& op) {
  const Composer c(
      b, op, 6,
      {"chunk_size", "kv_num_heads", "q_num_heads", "scale", "state_window", "update_rule"});
  c.expect_default("state_window", 0);
  return op.call("LinearAttention", op.items(), c.attributes_but({"state_window"}), 2, 27);
}

Items linear_attention_gate(Builder& b, const Site& op) {
  const Composer c(b, op, 4);
  const Expr decay = c[2] * (c[0].cast(DType::F32) + c[1]).apply("Softplus");
  return results({decay.cast(c[0].dtype()), op.wants(1) ? c[3].apply("Sigmoid") : Expr()});
}

Items causal_conv_with_state(Builder& b, const Site& op) {
  const Composer c(b, op, 4, {"activation", "channels_last", "dilation", "ndim", "state_window"});
  c.expect_default("channels_last", 0);
  c.expect_default("ndim", 1);
  c.expect_default("state_window", 0);
  const Expr x = c.ranked(0, 3, 3);
  const int64_t dilation = c.count("dilation", 1);
  const int64_t kept = (c.ranked(1, 3, 3).size(2) - 1) * dilation;
  const Expr state =
      op.has(3) ? c[3] : c.number(0, x.dtype()).expand({x.length(0), x.size(1), kept});
  const Expr all = concat({state, x}, 2);
  Expr y = call("Conv", {all, c[1], c.optional(2)},
                {{"group", x.size(1)}, {"dilations", Shape{dilation}}});
  if (op.choice("activation", {"none", "silu", "swish"}) != "none") y = y * y.apply("Sigmoid");
  return results({y, all.slice(2, x.length(2), INT64_MAX)});
}

/// One direction of a DynamicQuantizeLSTM. Each step quantises the state that it multiplies, so
/// the steps are written out.
Exprs quantized_lstm_direction(const Composer& c, const Expr& x, int64_t direction, bool backward) {
  const Site& op = c.site();
  const auto own = [&](size_t input) {
    return op.has(input) ? c[input].slice(0, direction, direction + 1) : Expr();
  };
  const auto weights = [&](size_t input, size_t scale) {
    const Quantized matrix{c.ranked(input, 3, 3).take(direction), c[scale].take(direction),
                           c[scale + 1].take(direction)};
    return matrix.real().transpose({1, 0}).unsqueeze({0});
  };
  const Expr w = weights(1, 8);
  const Expr r = weights(2, 10);
  const Attributes attributes = c.attributes_but({"direction"});
  Exprs state = {{}, own(5), own(6)};
  Operands outputs(bounded(x.size(0), 1, kMostTrips, "the number of steps"));
  for (int64_t i = 0; i < x.size(0); ++i) {
    op.expect_within_limits();
    const int64_t step = backward ? x.size(0) - 1 - i : i;
    const Expr hidden = state[1] ? quantize_dynamically(state[1]).real() : Expr();
    state = call_all("LSTM",
                     {x.slice(0, step, step + 1), w, r, own(3), Expr(), hidden, state[2], own(7)},
                     3, attributes);
    outputs[step] = state[0];
  }
  return {concat(outputs, 0), state[1], state[2]};
}

Items dynamic_quantize_lstm(Builder& b, const Site& op) {
  const Composer c(b, op, 12, {"activations", "clip", "direction", "hidden_size", "input_forget"});
  c.refuse_input(4, "sequence_lens");
  const std::string_view direction =
      op.choice("direction", {"forward", "reverse", "bidirectional"});
  const Expr x = quantize_dynamically(c.ranked(0, 3, 3)).real();
  const Exprs first = quantized_lstm_direction(c, x, 0, direction == "reverse");
  if (direction != "bidirectional") return results(first);
  if (op.find("activations")) fail("activations are not supported in two directions");
  const Exprs second = quantized_lstm_direction(c, x, 1, true);
  return results({concat({first[0], second[0]}, 1), concat({first[1], second[1]}, 0),
                  concat({first[2], second[2]}, 0)});
}

}  // namespace

Operators contrib_recurrent_operators() {
  return {composed("com.microsoft.CausalConvWithState", causal_conv_with_state),
          composed("com.microsoft.DynamicQuantizeLSTM", dynamic_quantize_lstm, {8, 10}),
          composed("com.microsoft.LinearAttention", linear_attention),
          composed("com.microsoft.LinearAttentionGate", linear_attention_gate)};
}

}  // namespace netlap::onnx
