#pragma once

#include <string_view>

#include "models/onnx/padding/padder.h"

namespace netlap::onnx {

/// Imports an operator with dynamic inputs. Most rules mask the padding that the operator could
/// read, import it as usual at the capacities, and say what its results' true shapes are. A rule
/// refuses whatever it does not cover, and an operator without a rule is refused altogether.
using Rule = Items (*)(Padder& p, const Site& op);
using Rules = std::vector<std::pair<std::string_view, Rule>>;

// One table a file in rules/.
Rules indexing_rules();
Rules pointwise_rules();
Rules product_rules();
Rules reduction_rules();
Rules region_rules();
Rules reshape_rules();
Rules slicing_rules();
Rules window_rules();

/// Null if there is none.
Rule find_rule(std::string_view name);

/// The results of an operator that only computes with sizes. Nothing if it does more.
std::optional<Items> compute_sizes(Padder& p, const Site& op);

// What the rules share.

/// A padded Value and its true shape.
struct Padded {
  Value value;
  Sizes shape;

  int64_t rank() const { return std::ssize(shape); }
  bool is_dynamic(int64_t axis) const { return !shape[axis].is_constant(); }
};

const Item& input_of(const Site& op, size_t input);
Padded operand(Padder& p, const Site& op, size_t input);

/// The integers of an input, or else of the attribute that older opsets have in its place.
Sizes listed(Padder& p, const Site& op, size_t input, std::string_view attribute);
/// The same for "axes", as the model states them. They must not depend on a length.
Axes listed_axes(Padder& p, const Site& op, size_t input);

/// The operator's usual import, with `leading` as its first inputs. A null Value keeps the model's
/// input. Any input that is kept must not be dynamic.
Items import_as_usual(const Site& op, const Values& leading);

/// Makes axes of equal true size equal in capacity, and returns that size. With `broadcasts`, axes
/// of size 1 are left out.
Size unify(Padder& p, const std::vector<std::pair<Padded*, int64_t>>& axes,
           bool broadcasts = false);
/// Unifies the operands by NumPy's rule, apart from their `skipped` last axes, and returns the true
/// shape that they broadcast to.
Sizes broadcast_together(Padder& p, const std::vector<Padded*>& operands, int64_t skipped = 0);

/// The same true elements in row-major order, in another shape.
Padded reshaped(Padder& p, const Padded& x, const Sizes& shape);

}  // namespace netlap::onnx
