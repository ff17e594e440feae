#include "graph/passes/attach_quantized_epilogues.h"

#include <algorithm>
#include <cmath>

#include "graph/ir/quantized.h"
#include "graph/passes/match.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/pool.h"
#include "ops/primitives/quantize.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

using Found = std::optional<Value>;

/// An 8-bit product taken apart.
struct ScaledProduct {
  const Node* node = nullptr;
  Value scale;
  Value bias;
  Value residual;
  std::optional<Fn> activation;
  DType result = DType::F32;

  /// Only one that nothing else reads, and whose result has not been rounded to 8 bits. Bare sums
  /// have no scale.
  static std::optional<ScaledProduct> of(const Rewriter& b, Value value) {
    const Node& node = b.producer(value);
    if (b.uses(value) > 1 || !is_quantized_product(b.graph(), node) ||
        size_of(b.dtype(value)) == 1) {
      return std::nullopt;
    }
    const Epilogue& e = *epilogue_of(node.op);
    const auto operand = [&](bool is_there, size_t i) {
      return is_there ? node.input(i) : Value();
    };
    return ScaledProduct{&node,
                         operand(e.scaled_to.has_value(), e.scale_input()),
                         operand(e.bias, Epilogue::bias_input()),
                         operand(e.residual, e.residual_input()),
                         e.activation,
                         e.scaled_to.value_or(DType::F32)};
  }

  Value emit(Rewriter& b) const {
    Values inputs = {node->input(0), node->input(1), bias, residual, scale};
    std::erase(inputs, Value());
    b.absorb(*node);
    return b.emit(with_epilogue(node->op, {bool(bias), bool(residual), activation, result}),
                  inputs);
  }

  int64_t channel_axis() const { return node->as<Conv>() ? 1 : node->types[0].rank() - 1; }

  /// For a value of the result's rank.
  bool varies_by_channel_only(const Builder& b, Value value) const {
    const Shape& shape = b.shape(b.unbroadcast(value));
    return element_count(shape) == shape[channel_axis()];
  }

  Value by_channel(Builder& b, Value value) const {
    const Value small = b.cast(b.unbroadcast(value), DType::F32);
    return b.broadcast(b.reshape(small, {b.type(small).count()}),
                       {node->types[0].shape[channel_axis()]});
  }

  void rescale(Builder& b, Fn fn, Value factors) {
    scale = b.apply(fn, {scale, by_channel(b, factors)});
    if (bias) bias = b.apply(fn, {bias, by_channel(b, factors)});
  }

  void shift(Builder& b, Fn fn, Value amounts) {
    bias = b.apply(fn, {bias ? Term(bias) : Term(0.0), by_channel(b, amounts)});
  }
};

/// `float(sums - correction) * factors`, where the last two vary by channel only.
Found scale_sums(Rewriter& b, Value value, Value factors) {
  const auto sole = [&](Fn fn) { return b.uses(value) <= 1 ? applying(b, fn, value) : nullptr; };
  if (b.dtype(value) != DType::F32) return std::nullopt;
  const Node* cast = sole(Fn::Cast);
  if (cast) value = cast->input(0);
  const Node* correction = cast ? sole(Fn::Sub) : nullptr;
  std::optional<ScaledProduct> p = ScaledProduct::of(b, correction ? correction->input(0) : value);
  if (!p || p->scale || !p->varies_by_channel_only(b, factors) ||
      (correction && !p->varies_by_channel_only(b, correction->input(1)))) {
    return std::nullopt;
  }
  p->scale = p->by_channel(b, factors);
  if (correction) p->bias = b.neg(b.mul(p->by_channel(b, correction->input(1)), p->scale));
  return p->emit(b);
}

Found combine(Rewriter& b, Fn fn, Value value, Value other) {
  if (const Found scaled = fn == Fn::Mul ? scale_sums(b, value, other) : std::nullopt)
    return scaled;
  std::optional<ScaledProduct> p = ScaledProduct::of(b, value);
  if (!p || !p->scale || p->activation) return std::nullopt;
  const bool by_channel = p->varies_by_channel_only(b, other);
  if (by_channel && (fn == Fn::Add || fn == Fn::Sub)) {
    p->shift(b, fn, other);
  } else if (by_channel && (fn == Fn::Mul || fn == Fn::Div) && !p->residual) {
    p->rescale(b, fn, other);
  } else if (fn == Fn::Add && !p->residual && b.unbroadcast(other) == other &&
             !b.producer(other).as<Dequantize>()) {
    p->residual = other;
  } else {
    return std::nullopt;
  }
  return p->emit(b);
}

Found attach_pointwise(Rewriter& b, const Node& node, const Pointwise& op) {
  if (node.inputs.size() == 2) {
    const Found found = combine(b, op.fn, node.input(0), node.input(1));
    const bool commutes = op.fn == Fn::Add || op.fn == Fn::Mul;
    return found || !commutes ? found : combine(b, op.fn, node.input(1), node.input(0));
  }
  std::optional<ScaledProduct> p = ScaledProduct::of(b, node.input(0));
  if (!p || !p->scale) return std::nullopt;
  if (op.fn == Fn::Relu) {
    p->activation = Fn::Relu;
  } else if (op.fn == Fn::Cast && is_16_bit_float(op.to) && !p->residual) {
    p->result = op.to;
  } else {
    return std::nullopt;
  }
  return p->emit(b);
}

bool all_known(const Builder& b, Value value, bool (*holds)(double)) {
  const std::optional<Tensor> known = b.constant_value(value);
  return known && std::ranges::all_of(known->to_vector<double>(), holds);
}

bool is_positive(double number) { return number > 0; }
bool is_even(double number) { return std::fmod(number, 2) == 0; }

/// With such a scale, results often lie halfway between two integers.
bool has_few_digits(double number) {
  int exponent = 0;
  return std::fmod(std::ldexp(std::frexp(number, &exponent), 12), 1) == 0;
}

/// Moves a Quantize towards the products that make its operand.
class Requantizer {
 public:
  Requantizer(Rewriter& b, const Node& node)
      : b_(b),
        origin_(node.origin),
        scale_(node.input(1)),
        zero_(node.input(2)),
        keeps_order_(all_known(b, scale_, is_positive)),
        is_per_tensor_(b.type(scale_).count() == 1 && b.type(zero_).count() == 1) {
    if (!is_per_tensor_) return;
    scale_ = b.reshape(scale_, {});
    zero_ = b.reshape(zero_, {});
  }

  /// Nothing if the Quantize is best left where it is.
  Found moved(Value x) {
    if (const Found result = into_product(x)) return result;
    const Node& node = b_.producer(x);
    if (applying(b_, Fn::Relu, x) && clips_at_zero()) return quantized(node.input(0));
    if (b_.uses(x) > 1 || !is_per_tensor_) return std::nullopt;
    Values inputs;
    if (node.as<Concat>() || is_worth_pooling_later(node)) {
      for (const Value input : node.inputs) inputs.push_back(quantized(input));
    } else if (node.as<Reshape>() || node.as<Transpose>()) {
      if (const Found source = moved(node.input(0))) inputs = {*source};
    }
    if (inputs.empty()) return std::nullopt;
    b_.set_origin(node.origin);
    return b_.emit(node.op, inputs);
  }

 private:
  bool clips_at_zero() const {
    return keeps_order_ && b_.dtype(zero_) == DType::U8 && is_all_zero(b_, zero_);
  }

  /// A float convolution may have a kernel that pools too.
  bool is_worth_pooling_later(const Node& node) const {
    const auto* pool = node.as<Pool>();
    if (!pool || pool->kind != Pool::Kind::Max || pool->with_taps || !keeps_order_) return false;
    const Node& source = b_.producer(node.input(0));
    return b_.uses(node.input(0)) <= 1 &&
           (!source.as<Conv>() || is_quantized_product(b_.graph(), source));
  }

  Value quantized(Value x) {
    if (const Found result = moved(x)) return *result;
    b_.set_origin(origin_);
    return quantize(b_, x, scale_, zero_);
  }

  Found into_product(Value x) {
    std::optional<ScaledProduct> p = ScaledProduct::of(b_, x);
    if (!p || !p->scale || p->residual) return std::nullopt;
    const bool is_centered = is_all_zero(b_, zero_);
    if (!is_per_tensor_ &&
        !(p->varies_by_channel_only(b_, scale_) && p->varies_by_channel_only(b_, zero_))) {
      return std::nullopt;
    }
    if (p->activation && !(keeps_order_ && is_centered)) return std::nullopt;
    b_.set_origin(origin_);
    p->rescale(b_, Fn::Div, scale_);
    // The zero point is now added before the rounding, so an odd one would send ties the other way.
    if (!all_known(b_, zero_, is_even) && all_known(b_, p->scale, has_few_digits)) {
      return std::nullopt;
    }
    if (!is_centered) p->shift(b_, Fn::Add, zero_);
    if (clips_at_zero()) p->activation.reset();
    p->result = b_.dtype(zero_);
    return p->emit(b_);
  }

  Rewriter& b_;
  Origin origin_;
  Value scale_;
  Value zero_;
  bool keeps_order_;
  bool is_per_tensor_;
};

}  // namespace

bool attach_quantized_epilogues(Graph& graph) {
  const auto is_quantized = [&](const Node& node) { return is_quantized_product(graph, node); };
  if (std::ranges::none_of(graph.nodes, is_quantized)) return false;
  return rewrite(graph, [](Rewriter& b, const Node& node) -> std::optional<Values> {
    Found found;
    if (const auto* op = node.as<Pointwise>()) found = attach_pointwise(b, node, *op);
    if (node.as<Quantize>()) found = Requantizer(b, node).moved(node.input(0));
    return found ? std::optional(Values{*found}) : std::nullopt;
  });
}

}  // namespace netlap
