// The gradients of attention, recurrent layers and the CTC loss.
#include "graph/autodiff/rules.h"
#include "ops/primitives/attention.h"
#include "ops/primitives/ctc.h"
#include "ops/primitives/recurrent.h"

namespace netlap {
namespace {

Values attention_gradients(Attention op, const Backward& at) {
  const Values saved = saved_results(at);
  op.with_statistics = true;
  Values inputs = at.node.inputs;
  inputs.insert(inputs.end(), {saved[0], saved[1], at.dy()});
  return at.b.emit_all(AttentionGrad{op, op.biased && at.wanted[Attention::kBiasInput]}, inputs);
}

/// [T, B, D, n] as [D, T * B, n].
Value by_direction(Builder& b, Value x) {
  const Shape& shape = b.shape(x);
  return b.swap_axes(b.reshape(x, {shape[0] * shape[1], shape[2], shape[3]}), 0, 1);
}

Values recurrent_gradients(Recurrent op, const Backward& at) {
  Builder& b = at.b;
  const Values saved = saved_results(at);
  op.with_tape = true;
  Values inputs = {saved[op.states() + 1], at.x(1)};
  for (size_t i = 0; i <= op.states(); ++i) inputs.push_back(at.dy(i));
  if (op.with_lengths) inputs.push_back(at.node.inputs.back());
  const Values found = b.emit_all(RecurrentGrad{op}, inputs);

  const bool is_gru = op.cell == Recurrent::Cell::Gru;
  const Value dp = by_direction(b, found[is_gru ? 2 : 0]);
  const Value dr = b.matmul(b.swap_axes(dp, 1, 2), by_direction(b, saved.back()));
  Values gradients = {found[0], dr, found[1]};
  if (op.cell == Recurrent::Cell::Lstm) gradients.push_back(found[2]);
  if (is_gru) {
    const int64_t hidden = b.shape(dr).back();
    gradients.push_back(b.squeeze(b.sum(b.widen(b.slice(dp, 2, 2 * hidden, hidden)), {1}), {1}));
  }
  return gradients;
}

Value ctc_gradient(const Backward& at) {
  return at.b.mul(at.results[1], at.b.reshape(at.dy(), {at.b.shape(at.y())[0], 1, 1}));
}

}  // namespace

std::optional<Values> sequence_gradients(const Backward& at) {
  if (const auto* op = at.node.as<Attention>()) return attention_gradients(*op, at);
  if (const auto* op = at.node.as<Recurrent>()) return recurrent_gradients(*op, at);
  if (at.node.as<CtcLoss>()) return Values{ctc_gradient(at)};
  return std::nullopt;
}

}  // namespace netlap
