#include "graph/passes/expand_quantized.h"

#include <algorithm>

#include "graph/candidates/candidate.h"
#include "graph/ir/quantized.h"
#include "graph/passes/fold_quantization.h"
#include "graph/passes/match.h"
#include "ops/primitives/pool.h"
#include "ops/primitives/quantize.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// With the strides that the op asks for.
Call call_of(const Builder& b, const Op& op, const Values& inputs) {
  const std::vector<TensorType> types = b.graph().types(inputs);
  const std::vector<TensorType> results = op.infer(types);
  Call call{op};
  for (const TensorType& type : types) call.inputs.push_back(View::row_major(type));
  const Layouts layouts = op.layouts(call.inputs, results);
  for (size_t i = 0; i < types.size(); ++i) {
    if (layouts.copies[i]) call.inputs[i] = View::dense(types[i], *layouts.copies[i]);
    call.constant.push_back(b.is_constant(inputs[i]));
  }
  call.outputs = {View::dense(results[0], layouts.outputs[0])};
  return call;
}

/// A vector with one element for each output channel, along one axis of a tensor like `x`.
Value along(Builder& b, Value vector, Value x, int64_t axis) {
  Shape shape(b.rank(x), 1);
  shape[axis] = b.type(vector).count();
  return b.reshape(vector, shape);
}

int64_t depth_of(const Builder& b, const Node& node) {
  const TensorType& w = b.type(node.input(1));
  return node.as<Conv>() ? w.count() / w.shape[0] : w.shape[w.rank() - 2];
}

std::string why_no_engine(const Builder& b, const Node& node, bool is_gpu) {
  const DType dtype = b.dtype(node.input(0));
  if (!is_gpu) {
    return is_float(dtype) ? "a CPU has no FP8 arithmetic" : "no 8-bit kernel takes its shape";
  }
  const auto* conv = node.as<Conv>();
  if (conv && conv->groups > 1) return "no 8-bit engine takes a grouped convolution";
  const int64_t channels = conv ? b.shape(node.input(0))[1] : depth_of(b, node);
  if (channels % aligned_channels(dtype) != 0) {
    return fmt::format("8-bit engines need a multiple of {} input channels, and it has {}",
                       aligned_channels(dtype), channels);
  }
  return fmt::format("no engine for its shape multiplies {} by {} with this card and these options",
                     name_of(dtype), name_of(b.dtype(node.input(1))));
}

Value with_spelled_epilogue(Builder& b, const Node& node) {
  const Epilogue& epilogue = *epilogue_of(node.op);
  const Value sums = b.emit(bare_quantized(node.op), {node.input(0), node.input(1)});
  const int64_t axis = node.as<Conv>() ? 1 : b.rank(sums) - 1;
  Values wide = node.inputs;
  for (Value& operand : std::span(wide).subspan(2)) operand = b.widen(operand);
  const Value scaled =
      b.mul(b.cast(sums, DType::F32), along(b, node.input(epilogue.scale_input()), sums, axis));
  return round_to(b, spell_epilogue(b, scaled, epilogue, wide, axis), node.types[0].dtype);
}

Value sums_in_floats(Builder& b, const Node& node) {
  // FP32 holds every sum of this many products of 8-bit integers.
  constexpr int64_t kMostExactTerms = (1 << 24) / (255 * 128);
  const bool is_exact = is_float(node.types[0].dtype) || depth_of(b, node) <= kMostExactTerms;
  const DType dtype = is_exact ? DType::F32 : DType::F64;
  const Values operands = {b.cast(node.input(0), dtype), b.cast(node.input(1), dtype)};
  return b.cast(b.emit(with_epilogue(node.op, {}), operands), node.types[0].dtype);
}

/// The input keeps its exact numbers, and the weights take the scale.
Value scaled_in_floats(Builder& b, const Node& node, DType fallback) {
  Epilogue epilogue = *epilogue_of(node.op);
  const DType result = node.types[0].dtype;
  const DType dtype = size_of(result) == 1 ? fallback : result;
  // The product of two operands' scales may be too small for FP16.
  const double balance = result == DType::F16 ? 128 : 1;
  const Value w = node.input(1);
  const Value scale = along(b, b.mul(node.input(epilogue.scale_input()), balance), w,
                            node.as<Conv>() ? 0 : b.rank(w) - 1);
  Values inputs = {b.mul(b.cast(node.input(0), dtype), 1 / balance),
                   b.cast(b.mul(b.cast(w, DType::F32), scale), dtype)};
  for (size_t i = 2; i < epilogue.scale_input(); ++i)
    inputs.push_back(b.cast(node.input(i), dtype));
  epilogue.scaled_to.reset();
  return round_to(b, b.emit(with_epilogue(node.op, epilogue), inputs), result);
}

/// Pools the result of a 16-bit convolution before it is rounded, so that one kernel can do both.
std::optional<Values> pool_before_rounding(Rewriter& b, const Node& node) {
  const Value q = node.input(0);
  const Node* rounding = applying(b, is_float(b.dtype(q)) ? Fn::Cast : Fn::Saturate, q);
  if (!rounding || size_of(b.dtype(q)) != 1 || b.uses(q) > 1 || node.types.size() > 1 ||
      node.as<Pool>()->kind != Pool::Kind::Max) {
    return std::nullopt;
  }
  const Value y = without_casts(b, rounding->input(0));
  if (!b.producer(y).as<Conv>() || size_of(b.dtype(y)) == 1) return std::nullopt;
  return Values{round_to(b, b.emit(node.op, {y}), b.dtype(q))};
}

}  // namespace

bool expand_quantized(Graph& graph, const QuantizedSupport& support) {
  const auto is_quantized = [&](const Node& node) { return is_quantized_product(graph, node); };
  if (std::ranges::none_of(graph.nodes, is_quantized)) return false;
  return rewrite(graph, [&](Rewriter& b, const Node& node) -> std::optional<Values> {
    const Values& in = node.inputs;
    if (node.as<Pool>()) return pool_before_rounding(b, node);
    if (node.as<Quantize>() && support.is_gpu && b.is_constant(in[1])) {
      const Value scaled =
          b.mul(b.widen(in[0]), b.div(1.0, b.cast(in[1], widened(b.dtype(in[0])))));
      return Values{spell_quantize(b, scaled, b.scalar(1, DType::F32), in[2])};
    }
    if (!is_quantized_product(b.graph(), node) || support.has_engine(call_of(b, node.op, in))) {
      return std::nullopt;
    }
    const bool is_scaled = epilogue_of(node.op)->scaled_to.has_value();
    if (is_scaled && support.has_engine(call_of(b, bare_quantized(node.op), {in[0], in[1]}))) {
      return Values{with_spelled_epilogue(b, node)};
    }
    b.set_origin(
        node.origin.noted(std::string(kRunsInFloats) + why_no_engine(b, node, support.is_gpu)));
    return Values{is_scaled ? scaled_in_floats(b, node, support.fallback)
                            : sums_in_floats(b, node)};
  });
}

}  // namespace netlap
