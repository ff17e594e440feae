#include "graph/passes/join_conv_norms.h"

#include "graph/ir/rewrite.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/norm.h"

namespace netlap {
namespace {

// The shares of the peak rates that the kernels of either form reached on an H100.
constexpr double kMemoryEfficiency = 0.9;
constexpr double kGramEfficiency = 0.37;       ///< the 16-bit products over all positions
constexpr double kSmallFp32Efficiency = 0.22;  ///< the FP32 products of channels by channels
/// The further small launches of the joined form add about 40 us. A little less is charged, so that
/// a near tie goes to that form, which needs less memory.
constexpr double kLaunchSeconds = 35e-6;

/// Whether the joined form is faster. The gain spans the forward and the backward pass, so timing
/// one launch cannot show it.
bool is_faster_joined(const TensorType& x, const TensorType& w, const Target::Rates& peak) {
  const auto inputs = static_cast<double>(w.shape[1]);
  const auto outputs = static_cast<double>(w.shape[0]);
  const double positions = static_cast<double>(x.count()) / inputs;
  if (x.count() / w.shape[1] % 8 != 0) return false;  // `channel_products` needs equal parts
  // Joining saves five or six passes over the result, and adds four over x.
  const double saved_bytes = 2 * positions * (5 * outputs - 4 * inputs);
  const double gram_flops = 4 * positions * inputs * inputs;
  const double fp32_flops = 2 * outputs * inputs * inputs;
  return saved_bytes / (kMemoryEfficiency * peak.bytes_per_second) >
         kLaunchSeconds + gram_flops / (kGramEfficiency * peak.fp16_flops) +
             fp32_flops / (kSmallFp32Efficiency * peak.fp32_flops);
}

std::optional<Values> join(Rewriter& b, const Node& node, const Target& target) {
  const auto* norm = node.as<Norm>();
  const Node* source = norm ? b.sole_producer<Conv>(node.input(0)) : nullptr;
  if (!source) return std::nullopt;
  const Conv& conv = *source->as<Conv>();
  const TensorType& x = b.type(source->input(0));
  const TensorType& w = b.type(source->input(1));
  // A multiple of 8 divides the positions more often than the multiprocessor count itself does.
  const ConvNorm joined{norm->epsilon, target.multiprocessors / 8 * 8};
  if (!is_16_bit_float(x.dtype) || !norm->centered || norm->axes != joined.norm(x.rank()).axes ||
      b.type(node.input(1)) != node.types[1] || b.type(node.input(2)) != node.types[1] ||
      conv.groups > 1 || conv.window != Window::plain(x.rank() - 2) || conv.epilogue.residual ||
      conv.epilogue.activation || element_count(spatial(w.shape)) > 1 ||
      w.shape[0] < 3 * w.shape[1] || w.shape[0] % 8 != 0 || w.shape[1] % 8 != 0 ||
      !is_faster_joined(x, w, target.rates)) {
    return std::nullopt;
  }
  b.absorb(*source);
  Values results =
      b.emit_all(joined, {source->input(0), source->input(1), node.input(1), node.input(2)});
  if (conv.epilogue.bias) {  // it moves the mean, and so nothing else
    const Value bias = b.widen(source->input(Epilogue::bias_input()));
    results[1] = b.add(results[1], b.reshape(bias, node.types[1].shape));
  }
  return results;
}

}  // namespace

bool join_conv_norms(Graph& graph, const Target& target) {
  return target.is_gpu &&
         rewrite(graph, [&](Rewriter& b, const Node& node) { return join(b, node, target); });
}

}  // namespace netlap
