#include "graph/candidates/candidate.h"

#include "ops/launch/call.h"
#include "ops/primitives/matmul.h"

namespace netlap {
namespace {

/// cuDNN has fewer engines for a fused convolution, and for unusual ones only slow ones.
void offer_unfused(const ConvProblem& p, std::vector<Candidate>& candidates) {
  const int64_t aligned = aligned_channels(p.x.dtype);
  const bool is_usual = p.groups == 1 && p.window.dilations == Shape(p.window.rank(), 1) &&
                        p.w.shape[0] % aligned == 0 && element_count(spatial(p.w.shape)) <= 49;
  if (p.epilogue.empty() || is_usual) return;
  candidates.push_back({"unfused", [p](Builder& b, const Values& in) {
                          const Value y = b.emit(Conv{p.window, p.groups}, {in[0], in[1]});
                          return spell_epilogue(b, y, p.epilogue, in, 1);
                        }});
}

}  // namespace

std::vector<Candidate> candidates_for(const Op& op, Types inputs) {
  std::vector<Candidate> candidates;
  if (!op.traits().tuned || !is_float(inputs[0].dtype) || is_8_bit_float(inputs[0].dtype))
    return candidates;
  if (op.as<MatMul>()) offer_padded_matmul(op, inputs, candidates);
  Call call{op, {}, {View::row_major(op.infer(inputs).front())}};
  for (const TensorType& type : inputs) call.inputs.push_back(View::row_major(type));
  const std::optional<ConvProblem> problem = ConvProblem::of(call);
  if (!problem) return candidates;
  // For a tiny filter on a long signal, the forms for tensor cores multiply the memory traffic.
  // They never win, and timing them takes long.
  if (!is_few_long_sums(*problem) || problem->x.count() <= int64_t{1} << 22) {
    for (const auto offer : {offer_gemm, offer_as_forward, offer_padded_channels,
                             offer_space_to_depth, offer_space_to_batch, offer_refolded}) {
      offer(*problem, candidates);
    }
  }
  for (const auto offer : {offer_direct_sums, offer_chunks, offer_unfused})
    offer(*problem, candidates);
  return candidates;
}

Value spell_epilogue(Builder& b, Value product, const Epilogue& epilogue, const Values& inputs,
                     int64_t channel_axis) {
  if (epilogue.bias) {
    Shape along(b.rank(product), 1);
    along[channel_axis] = b.shape(product)[channel_axis];
    product = b.add(product, b.reshape(inputs[Epilogue::bias_input()], along));
  }
  if (epilogue.residual) product = b.add(product, inputs[epilogue.residual_input()]);
  return epilogue.activation ? b.apply(*epilogue.activation, {product}) : product;
}

Value to_channels_last(Builder& b, Value x) { return b.transpose(x, channels_last(b.rank(x))); }

Value from_channels_last(Builder& b, Value x) {
  return b.transpose(x, inverse(channels_last(b.rank(x))));
}

}  // namespace netlap
