#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/tensor/shape.h"

namespace netlap::onnx {

/// An integer that depends on symbols, which stand for lengths. It is a polynomial
/// whose variables are symbols and rounded-down quotients, so equal sums and products compare
/// equal. Overflow and division by zero throw an InputError.
class Size {
 public:
  Size(int64_t constant = 0);
  static Size symbol(int index);

  std::optional<int64_t> constant() const;
  bool is_constant() const { return constant().has_value(); }
  /// Its value, for a value of each symbol.
  int64_t at(const Shape& symbols) const;
  /// The same in another arithmetic, which has the functions `constant`, `symbol`, `add`,
  /// `multiply` and `divide`.
  template <class Arithmetic>
  auto compute(const Arithmetic& in) const -> decltype(in.constant(0)) {
    auto sum = in.constant(0);
    for (const auto& [factors, coefficient] : terms_) {
      auto term = in.constant(coefficient);
      for (const Factor& factor : factors) {
        const auto* parts = factor.quotient.get();
        term =
            in.multiply(term, parts ? in.divide(parts->first.compute(in), parts->second.compute(in))
                                    : in.symbol(factor.symbol));
      }
      sum = in.add(sum, term);
    }
    return sum;
  }
  void collect_symbols(std::set<int>& symbols) const;
  /// Equal texts mean equal sizes.
  std::string text() const;

  bool operator==(const Size& other) const { return terms_ == other.terms_; }
  friend Size operator+(Size a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend Size operator-(const Size& a, const Size& b) { return a + b * -1; }
  /// Rounds down. `b` must not come to zero.
  friend Size operator/(const Size& a, const Size& b);

 private:
  struct Factor {
    std::string text;
    int symbol = -1;
    std::shared_ptr<const std::pair<Size, Size>> quotient;

    bool operator==(const Factor& other) const { return text == other.text; }
    auto operator<=>(const Factor& other) const { return text <=> other.text; }
  };
  /// Ascending.
  using Factors = std::vector<Factor>;

  void add(const Factors& factors, int64_t coefficient);
  std::optional<Size> exact_quotient(const Size& divisor) const;

  std::map<Factors, int64_t> terms_;  ///< no coefficient is zero
};

using Sizes = std::vector<Size>;

Sizes to_sizes(const Shape& shape);
Shape evaluate(const Sizes& sizes, const Shape& symbols);
Size product(const Sizes& sizes, int64_t begin = 0, int64_t end = -1);

}  // namespace netlap::onnx
