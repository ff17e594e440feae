#include "graph/passes/recognize_gelu.h"

#include <array>
#include <cmath>
#include <numbers>

#include "graph/passes/match.h"

namespace netlap {
namespace {

/// Coefficients, from the constant one up.
using Cubic = std::array<double, 4>;

std::optional<Cubic> multiply(const Cubic& p, const Cubic& q) {
  Cubic product{};
  for (size_t i = 0; i < p.size(); ++i) {
    for (size_t j = 0; j < q.size(); ++j) {
      if (p[i] == 0 || q[j] == 0) continue;
      if (i + j >= product.size()) return std::nullopt;
      product[i + j] += p[i] * q[j];
    }
  }
  return product;
}

/// `value` as a polynomial in `x`, however its sums and products are grouped.
std::optional<Cubic> cubic_in(const Builder& b, Value x, Value value, int depth = 5) {
  if (const auto number = b.scalar_value(value)) {
    return std::isfinite(*number) ? std::optional(Cubic{*number}) : std::nullopt;
  }
  const auto [core, factor] = without_factors(b, value);
  if (core == x) return Cubic{0, factor};
  const Node* sum = applying(b, Fn::Add, core);
  const Node* node = sum ? sum : applying(b, Fn::Mul, core);
  if (!node || depth == 0) return std::nullopt;
  std::optional<Cubic> p = cubic_in(b, x, node->input(0), depth - 1);
  const std::optional<Cubic> q = p ? cubic_in(b, x, node->input(1), depth - 1) : p;
  if (!q) return std::nullopt;
  for (size_t i = 0; sum && i < p->size(); ++i) (*p)[i] += (*q)[i];
  if (!sum) p = multiply(*p, *q);
  return p ? multiply(*p, {factor}) : p;
}

/// To within the rounding of a model's constants.
bool is_near(const Cubic& found, const Cubic& expected, DType dtype) {
  double tolerance = dtype == DType::F64 ? 1e-7 : 2e-5;
  if (is_16_bit_float(dtype)) tolerance = dtype == DType::F16 ? 2e-3 : 2e-2;
  return std::ranges::equal(found, expected, [&](double a, double b) {
    return std::abs(a - b) <= tolerance * std::abs(b);
  });
}

/// Which GELU of `x` it is that equals `x * factor * gate`, if any.
std::optional<Fn> gelu_of(const Builder& b, const Scaled& x, Value gate, double factor) {
  const Node* sum = applying(b, Fn::Add, gate);
  if (!sum) return std::nullopt;
  const size_t number = b.scalar_value(sum->input(0)) ? 0 : 1;
  const auto offset = b.scalar_value(sum->input(number));
  const Scaled curve = without_factors(b, sum->input(1 - number));
  if (!offset || *offset * factor != 0.5 || curve.factor * factor != 0.5) return std::nullopt;

  const Node* erf = applying(b, Fn::Erf, curve.value);
  const Node* node = erf ? erf : applying(b, Fn::Tanh, curve.value);
  const std::optional<Cubic> argument = node ? cubic_in(b, x.value, node->input(0)) : std::nullopt;
  const double slope = x.factor * std::sqrt(erf ? 0.5 : 2 / std::numbers::pi);
  const Cubic expected = {0, slope, 0, erf ? 0 : slope * 0.044715 * x.factor * x.factor};
  if (!argument || !is_near(*argument, expected, b.dtype(gate))) return std::nullopt;
  return erf ? Fn::Gelu : Fn::GeluTanh;
}

std::optional<Values> recognize(Rewriter& b, const Node& node) {
  const auto* op = node.as<Pointwise>();
  if (!op || (op->fn != Fn::Mul && op->fn != Fn::Div)) return std::nullopt;
  const Value result = b.emit(node.op, node.inputs);
  const Scaled whole = without_factors(b, result);
  const Node* product = applying(b, Fn::Mul, whole.value);
  for (size_t side = 0; product && side < 2; ++side) {
    const Scaled x = without_factors(b, product->input(side));
    const Scaled gate = without_factors(b, product->input(1 - side));
    // Of the factors around x, the half may be the GELU's own, and the rest part of its argument.
    for (const double own : {1.0, 0.5}) {
      const Scaled argument{x.value, x.factor / own};
      if (const auto fn = gelu_of(b, argument, gate.value, whole.factor * gate.factor * own)) {
        absorb_between(b, result, {x.value});
        return Values{b.apply(*fn, {b.mul(x.value, argument.factor)})};
      }
    }
  }
  return std::nullopt;
}

}  // namespace

bool recognize_gelu(Graph& graph) { return rewrite(graph, recognize); }

}  // namespace netlap
