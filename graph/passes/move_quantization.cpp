#include "graph/passes/move_quantization.h"

#include <algorithm>

#include "graph/ir/quantized.h"
#include "graph/passes/match.h"
#include "ops/primitives/pool.h"
#include "ops/primitives/quantize.h"

namespace netlap {
namespace {

using Found = std::optional<Value>;

const Node* dequantizing(const Builder& b, Value value) {
  return b.producer(value).as<Dequantize>() ? &b.producer(value) : nullptr;
}

bool is_per_tensor(const Builder& b, const Node& node) {
  return b.type(node.input(1)).count() == 1 && b.type(node.input(2)).count() == 1;
}

bool have_equal_parameters(const Builder& b, const Node& one, const Node& other) {
  const auto is_equal = [&](size_t i) {
    const std::optional<double> number = b.scalar_value(one.input(i));
    return one.input(i) == other.input(i) || (number && number == b.scalar_value(other.input(i)));
  };
  return b.dtype(one.input(2)) == b.dtype(other.input(2)) && is_equal(1) && is_equal(2);
}

/// `source`'s conversion, applied to other numbers.
Value dequantize_like(Builder& b, const Node& source, Value q) {
  b.set_origin(source.origin);
  return dequantize(b, q, b.reshape(source.input(1), {}), b.reshape(source.input(2), {}),
                    source.types[0].dtype);
}

/// ONNX Runtime gives the result of a ReLU the type I8 and the zero point -128. As U8 it needs no
/// correction of the sums, and its padding is plain zeros.
Found change_signedness(Builder& b, const Node& node) {
  const Node& source = b.producer(node.input(0));
  const bool is_signed = b.dtype(node.input(0)) == DType::I8;
  const double off_center = is_signed ? -128 : 128;
  if (!source.as<Quantize>() || is_float(b.dtype(node.input(0))) ||
      b.scalar_value(node.input(2)) != off_center ||
      b.scalar_value(source.input(2)) != off_center) {
    return std::nullopt;
  }
  const Value zero = b.scalar(0, is_signed ? DType::U8 : DType::I8);
  b.set_origin(source.origin);
  const Value q = quantize(b, source.input(0), source.input(1), zero);
  b.set_origin(node.origin);
  return dequantize(b, q, node.input(1), zero, node.types[0].dtype);
}

Found past_view(Builder& b, const Node& view, const Node& source) {
  const Shape& shape = source.types[0].shape;
  for (const Value parameter : {source.input(1), source.input(2)}) {
    if (!view.op.view(View::row_major(b.type(parameter)).broadcast(shape))) return std::nullopt;
  }
  Values viewed;
  for (const Value input : source.inputs) {
    viewed.push_back(b.emit(view.op, {b.broadcast(input, shape)}));
  }
  b.set_origin(source.origin);
  return dequantize(b, viewed[0], viewed[1], viewed[2], source.types[0].dtype);
}

Found past_concat(Builder& b, const Node& concat, const Node& first) {
  Values parts;
  for (const Value input : concat.inputs) {
    const Node* part = dequantizing(b, input);
    if (!part || !have_equal_parameters(b, first, *part)) return std::nullopt;
    parts.push_back(part->input(0));
  }
  return dequantize_like(b, first, b.emit(concat.op, parts));
}

/// `where(mask, x, 0)` is how a plan for capacities hides its padding from a product.
Found past_mask(Builder& b, const Node& mask) {
  const Node* source = dequantizing(b, mask.input(1));
  if (!source || !is_per_tensor(b, *source) || b.scalar_value(mask.input(2)) != 0) {
    return std::nullopt;
  }
  return dequantize_like(b, *source, b.where(mask.input(0), source->input(0), source->input(2)));
}

Found move(Builder& b, const Node& node) {
  const auto* pointwise = node.as<Pointwise>();
  if (pointwise && pointwise->fn == Fn::Where) return past_mask(b, node);
  const Node* source = node.inputs.empty() ? nullptr : dequantizing(b, node.input(0));
  if (!source) return std::nullopt;
  const Value q = source->input(0);
  if (pointwise && pointwise->fn == Fn::Cast && is_16_bit_float(pointwise->to) &&
      source->types[0].dtype == DType::F32) {
    return b.emit(Dequantize{pointwise->to}, source->inputs);
  }
  if (node.op.is_view()) return past_view(b, node, *source);
  if (!is_per_tensor(b, *source)) return std::nullopt;
  const bool keeps_order = b.scalar_value(source->input(1)).value_or(0) > 0;
  // BF16 is too coarse to tell all of the 256 values apart.
  if (node.as<Quantize>() && keeps_order && source->types[0].dtype != DType::BF16 &&
      have_equal_parameters(b, node, *source)) {
    return q;
  }
  if (node.as<Concat>()) return past_concat(b, node, *source);
  if (node.as<Gather>()) return dequantize_like(b, *source, b.emit(node.op, {q, node.input(1)}));
  if (const auto* pad = node.as<Pad>()) {
    return dequantize_like(b, *source, pad_quantized(b, *pad, q, source->input(2)));
  }
  const auto* pool = node.as<Pool>();
  if (pool && pool->kind == Pool::Kind::Max && !pool->with_taps && keeps_order) {
    return dequantize_like(b, *source, b.emit(node.op, {q}));
  }
  return std::nullopt;
}

template <class F>
Rule rule_of(F find) {
  return [find](Rewriter& b, const Node& node) -> std::optional<Values> {
    const Found found = find(b, node);
    return found ? std::optional(Values{*found}) : std::nullopt;
  };
}

}  // namespace

bool move_quantization(Graph& graph) {
  const bool changed =
      rewrite(graph, rule_of([](Builder& b, const Node& node) {
                return node.as<Dequantize>() ? change_signedness(b, node) : Found();
              }));
  return rewrite(graph, rule_of(move)) || changed;
}

}  // namespace netlap
