#include "models/onnx/padding/size.h"

#include <algorithm>

#include "runtime/base/text.h"

namespace netlap::onnx {
namespace {

/// Remainders of remainders double in length each time.
constexpr size_t kLongestText = 4096;

int64_t plus(int64_t a, int64_t b) {
  if (__builtin_add_overflow(a, b, &a)) fail("a size overflows");
  return a;
}

int64_t times(int64_t a, int64_t b) {
  if (__builtin_mul_overflow(a, b, &a)) fail("a size overflows");
  return a;
}

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) fail("a size is divided by zero");
  if (b == -1) return times(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

struct Checked {
  const Shape& symbols;

  static int64_t constant(int64_t value) { return value; }
  int64_t symbol(int index) const { return symbols[index]; }
  static int64_t add(int64_t a, int64_t b) { return plus(a, b); }
  static int64_t multiply(int64_t a, int64_t b) { return times(a, b); }
  static int64_t divide(int64_t a, int64_t b) { return floor_quotient(a, b); }
};

}  // namespace

Size::Size(int64_t constant) { add({}, constant); }

Size Size::symbol(int index) {
  Size size;
  size.add({{fmt::format("s{}", index), index}}, 1);
  return size;
}

void Size::add(const Factors& factors, int64_t coefficient) {
  int64_t& sum = terms_[factors];
  sum = plus(sum, coefficient);
  if (sum == 0) terms_.erase(factors);
}

std::optional<int64_t> Size::constant() const {
  if (terms_.empty()) return 0;
  const auto& [factors, coefficient] = *terms_.rbegin();
  return factors.empty() ? std::optional(coefficient) : std::nullopt;
}

int64_t Size::at(const Shape& symbols) const { return compute(Checked{symbols}); }

void Size::collect_symbols(std::set<int>& symbols) const {
  for (const auto& term : terms_) {
    for (const Factor& factor : term.first) {
      if (factor.quotient) {
        factor.quotient->first.collect_symbols(symbols);
        factor.quotient->second.collect_symbols(symbols);
      } else {
        symbols.insert(factor.symbol);
      }
    }
  }
}

std::string Size::text() const {
  std::string text;
  for (const auto& [factors, coefficient] : terms_) {
    text += fmt::format("{:+}", coefficient);
    for (const Factor& factor : factors) text += '*' + factor.text;
  }
  return text;
}

Size operator+(Size a, const Size& b) {
  for (const auto& [factors, coefficient] : b.terms_) a.add(factors, coefficient);
  return a;
}

Size operator*(const Size& a, const Size& b) {
  Size result;
  for (const auto& [left, x] : a.terms_) {
    for (const auto& [right, y] : b.terms_) {
      Size::Factors factors;
      std::merge(left.begin(), left.end(), right.begin(), right.end(), std::back_inserter(factors));
      result.add(factors, times(x, y));
    }
  }
  if (result.text().size() > kLongestText) fail("a size is too intricate");
  return result;
}

/// Long division, which removes a term of the highest degree at each step.
std::optional<Size> Size::exact_quotient(const Size& divisor) const {
  const auto leading = [](const Size& size) {
    return *std::ranges::max_element(size.terms_, [](const auto& a, const auto& b) {
      return a.first.size() != b.first.size() ? a.first.size() < b.first.size() : b.first < a.first;
    });
  };
  const auto [below, denominator] = leading(divisor);
  Size quotient;
  for (Size rest = *this; !rest.terms_.empty();) {
    const auto [above, numerator] = leading(rest);
    const int64_t coefficient = floor_quotient(numerator, denominator);
    if (times(coefficient, denominator) != numerator ||
        !std::includes(above.begin(), above.end(), below.begin(), below.end())) {
      return std::nullopt;
    }
    Factors factors;
    std::set_difference(above.begin(), above.end(), below.begin(), below.end(),
                        std::back_inserter(factors));
    Size term;
    term.add(factors, coefficient);
    quotient = quotient + term;
    rest = rest - term * divisor;
  }
  return quotient;
}

Size operator/(const Size& a, const Size& b) {
  if (b == 0) fail("a size is divided by zero");
  if (a.is_constant() && b.is_constant()) return floor_quotient(a.at({}), b.at({}));
  if (std::optional<Size> exact = a.exact_quotient(b)) return *exact;
  const std::string text = fmt::format("({}/{})", a.text(), b.text());
  if (text.size() > kLongestText) fail("a size is too intricate");
  Size result;
  result.add({{text, -1, std::make_shared<const std::pair<Size, Size>>(a, b)}}, 1);
  return result;
}

Sizes to_sizes(const Shape& shape) { return {shape.begin(), shape.end()}; }

Shape evaluate(const Sizes& sizes, const Shape& symbols) {
  Shape shape;
  shape.reserve(sizes.size());
  for (const Size& size : sizes) shape.push_back(size.at(symbols));
  return shape;
}

Size product(const Sizes& sizes, int64_t begin, int64_t end) {
  Size result = 1;
  for (int64_t i = begin; i < (end < 0 ? std::ssize(sizes) : end); ++i) result = result * sizes[i];
  return result;
}

}  // namespace netlap::onnx
