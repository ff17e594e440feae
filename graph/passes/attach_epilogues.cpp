#include "graph/passes/attach_epilogues.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/ir/rewrite.h"
#include "graph/passes/match.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/norm.h"

namespace netlap {
namespace {

/// A Conv or MatMul taken apart.
struct Product {
  const Node* node = nullptr;
  int64_t channel_axis = 0;
  Value weight;
  Value bias;
  Value residual;
  std::optional<Fn> activation;

  /// Only one that nothing else reads and that has no activation yet.
  static std::optional<Product> of(const Rewriter& b, Value value) {
    const Node* conv = b.sole_producer<Conv>(value);
    const Node* node = conv ? conv : b.sole_producer<MatMul>(value);
    if (!node || !is_float(b.dtype(value)) || size_of(b.dtype(node->input(0))) == 1) {
      return std::nullopt;
    }
    const Epilogue& epilogue = conv ? node->as<Conv>()->epilogue : node->as<MatMul>()->epilogue;
    if (epilogue.activation) return std::nullopt;
    return Product{node, conv ? 1 : b.rank(value) - 1, node->input(1),
                   epilogue.bias ? node->input(Epilogue::bias_input()) : Value(),
                   epilogue.residual ? node->input(epilogue.residual_input()) : Value()};
  }

  Values emit(Rewriter& b) const {
    const Epilogue epilogue{static_cast<bool>(bias), static_cast<bool>(residual), activation};
    Values inputs = {node->input(0), weight, bias, residual};
    std::erase(inputs, Value());
    b.absorb(*node);
    const auto* conv = node->as<Conv>();
    return b.emit_all(conv ? Op(Conv{conv->window, conv->groups, epilogue}) : Op(MatMul{epilogue}),
                      inputs);
  }

  bool varies_by_channel_only(const Builder& b, Value value) const {
    const Shape& shape = b.shape(b.unbroadcast(value));
    return element_count(shape) == shape[channel_axis] &&
           (b.unbroadcast(value) != value || b.is_constant(value) || !bias);
  }

  Value by_channel(Builder& b, Value value) const {
    const Value small = b.unbroadcast(value);
    return b.broadcast(b.reshape(small, {b.type(small).count()}), {b.shape(value)[channel_axis]});
  }
};

/// NaN if any element is NaN.
double largest_magnitude(const Tensor& tensor) {
  return dispatch(tensor.dtype(), [&]<class T>(T) {
    double largest = 0;
    for (const T element : tensor.values<T>()) {
      const double size = std::abs(static_cast<double>(element));
      if (size > largest || std::isnan(size)) largest = size;
    }
    return largest;
  });
}

/// Whether the weights can be multiplied or divided by the factors without changing the product's
/// result beyond rounding. Infinite weights of both signs would sum to NaN, so nothing may be or
/// become infinite, and the weights as a whole must not underflow.
bool can_scale(const Tensor& weight, Fn fn, const Tensor& factors) {
  double gain = 0;
  for (const double factor : factors.to_vector<double>()) {
    if (!std::isfinite(factor)) return false;
    gain = std::max(gain, std::abs(fn == Fn::Div ? 1 / factor : factor));
  }
  const double largest = largest_magnitude(weight) * gain;
  const double stored = Tensor::full({weight.dtype(), {}}, largest).to_vector<double>()[0];
  const double least_normal = weight.dtype() == DType::F16 ? 0x1p-14 : 0x1p-126;
  return std::isfinite(stored) && (largest == 0 || stored >= least_normal);
}

std::optional<Values> add_residual_in_norm(Rewriter& b, const Node& node) {
  const auto* norm = node.as<Norm>();
  if (!norm || norm->axes != Axes{b.rank(node.input(0)) - 1}) return std::nullopt;
  std::optional<Product> product = Product::of(b, node.input(0));
  if (!product || !product->residual || !product->node->as<MatMul>()) return std::nullopt;
  const Value residual = std::exchange(product->residual, Value());
  const Origin own = b.origin();
  b.set_origin(product->node->origin);
  const Value branch = product->emit(b)[0];
  b.set_origin(own);
  Values inputs = node.inputs;
  inputs[0] = b.add(branch, residual);
  return b.emit_all(node.op, inputs);
}

class Attacher {
 public:
  explicit Attacher(const Graph& graph) : for_training_(is_trained(graph)) {}

  std::optional<Values> operator()(Rewriter& b, const Node& node) {
    const auto* op = node.as<Pointwise>();
    if (!op) return std::nullopt;
    if (node.inputs.size() == 1) return activate(b, op->fn, node.input(0));
    if (node.inputs.size() != 2) return std::nullopt;
    Value first = node.input(0);
    Value second = node.input(1);
    // Of two products the later one takes the other in, so that the earlier can run beside it.
    const bool commutes = op->fn == Fn::Add || op->fn == Fn::Mul;
    if (commutes && Product::of(b, second) &&
        (!Product::of(b, first) || depth_of(b, second) > depth_of(b, first))) {
      std::swap(first, second);
    }
    const std::optional<Product> product = Product::of(b, first);
    if (!product) return std::nullopt;
    if (op->fn == Fn::Add || op->fn == Fn::Sub) return shift(b, *product, op->fn, second);
    if (op->fn == Fn::Mul || op->fn == Fn::Div) return scale(b, *product, op->fn, second);
    return std::nullopt;
  }

 private:
  std::optional<Values> activate(Rewriter& b, Fn fn, Value x) const {
    std::optional<Product> product = Product::of(b, x);
    if (!product) return std::nullopt;
    // GELU's gradient needs the value before it, which an epilogue does not keep.
    const bool is_gemm_gelu = fn == Fn::GeluTanh && product->node->as<MatMul>() && !for_training_;
    if (fn != Fn::Relu && !is_gemm_gelu) return std::nullopt;
    product->activation = fn;
    return product->emit(b);
  }

  static std::optional<Values> shift(Rewriter& b, Product product, Fn fn, Value other) {
    if (product.varies_by_channel_only(b, other)) {
      const Value amount = product.by_channel(b, other);
      product.bias = b.apply(fn, {product.bias ? Term(product.bias) : Term(0.0), amount});
      return product.emit(b);
    }
    if (fn != Fn::Add || product.residual || b.unbroadcast(other) != other) return std::nullopt;
    product.residual = other;
    return product.emit(b);
  }

  static std::optional<Values> scale(Rewriter& b, Product product, Fn fn, Value other) {
    if (!b.is_constant(other) || !b.is_constant(product.weight) || product.residual ||
        !product.varies_by_channel_only(b, other)) {
      return std::nullopt;
    }
    const Value factors = product.by_channel(b, other);
    if (!can_scale(*b.constant_value(product.weight), fn, *b.constant_value(factors))) {
      return std::nullopt;
    }
    Shape along(b.rank(product.weight), 1);
    (product.node->as<Conv>() ? along.front() : along.back()) = b.shape(factors)[0];
    product.weight = b.apply(fn, {product.weight, b.reshape(factors, along)});
    if (product.bias) product.bias = b.apply(fn, {product.bias, factors});
    return product.emit(b);
  }

  /// The length of the longest path from a leaf.
  int depth_of(const Builder& b, Value value) {
    while (std::ssize(depths_) <= value.node) {
      int depth = 0;
      for (const Value input : b.graph().nodes[depths_.size()].inputs) {
        depth = std::max(depth, depths_[input.node] + 1);
      }
      depths_.push_back(depth);
    }
    return depths_[value.node];
  }

  bool for_training_;
  std::vector<int> depths_;
};

}  // namespace

bool attach_epilogues(Graph& graph) { return rewrite(graph, Attacher(graph)); }

bool add_residuals_in_norms(Graph& graph) {
  return is_trained(graph) && rewrite(graph, add_residual_in_norm);
}

}  // namespace netlap
