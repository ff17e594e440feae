// Arithmetic on shapes, which exporters spell out as operators on short lists of integers.
#include <algorithm>
#include <functional>
#include <numeric>

#include "models/onnx/padding/rules.h"

namespace netlap::onnx {
namespace {

/// Numbers the elements of the operands, so that an operator's usual import shows where each goes.
class Numbering {
 public:
  explicit Numbering(Padder& p) : p_(p), b_(p.builder()) {}

  /// Null if its elements are not known.
  Value add(const Item& item) {
    const std::optional<Sizes> elements = p_.elements(item);
    if (!elements) return {};
    Shape numbers(elements->size());
    std::iota(numbers.begin(), numbers.end(), std::ssize(all_));
    all_.insert(all_.end(), elements->begin(), elements->end());
    return b_.constant(Tensor::of(b_.shape(item.tensor), numbers));
  }

  std::optional<Sizes> look_up(Value numbers) const {
    std::optional<Sizes> found = p_.elements({numbers});
    if (!found) return std::nullopt;
    for (Size& size : *found) size = all_.at(size.at({}));
    return found;
  }

 private:
  Padder& p_;
  Builder& b_;
  Sizes all_;
};

bool only_moves(std::string_view name) {
  static const std::set<std::string_view> names = {"Concat",  "Expand",    "Flatten",  "Gather",
                                                   "Reshape", "Slice",     "Split",    "Squeeze",
                                                   "Tile",    "Transpose", "Unsqueeze"};
  return names.contains(name);
}

std::optional<Items> move(Padder& p, const Site& op) {
  Builder& b = p.builder();
  Numbering numbering(p);
  Values leading;
  for (const Item& item : op.items()) {
    if (leading.empty() || op.name() == "Concat") {
      leading.push_back(numbering.add(item));
      if (!leading.back()) return std::nullopt;
    } else if (item.dynamic || (item.tensor && !b.is_constant(item.tensor))) {
      return std::nullopt;
    }
  }
  Items results = import_as_usual(op, leading);
  for (Item& result : results) {
    const std::optional<Sizes> elements = numbering.look_up(result.tensor);
    if (!elements) return std::nullopt;
    result = p.numbers({b.dtype(op[0]), b.shape(result.tensor)}, *elements);
  }
  return results;
}

/// Rounds toward zero.
Size truncated(Padder& p, const Size& a, const Size& b) {
  const Size left = p.less_equal(0, a) ? 1 : -1;
  const Size right = p.less_equal(0, b) ? 1 : -1;
  if (p.equal(b, 0)) fail("integer division by zero");
  return (a * left) / (b * right) * left * right;
}

/// One element of a result, from one of each operand. Comparisons are settled under a guard.
struct Formula {
  size_t arity = 0;
  std::function<Size(const Sizes&)> apply;
  std::optional<DType> dtype;  ///< if it is not that of the last operand
};

std::optional<Formula> formula_of(Padder& p, const Site& op) {
  using In = const Sizes&;
  const std::string_view name = op.name();
  const DType dtype = p.builder().dtype(op[0]);
  const auto test = [](auto holds) {
    return Formula{2, [=](In x) { return Size(holds(x[0], x[1]) ? 1 : 0); }, DType::Bool};
  };
  if (name == "Add") return Formula{2, [](In x) { return x[0] + x[1]; }};
  if (name == "Sub") return Formula{2, [](In x) { return x[0] - x[1]; }};
  if (name == "Mul") return Formula{2, [](In x) { return x[0] * x[1]; }};
  if (name == "Neg") return Formula{1, [](In x) { return x[0] * -1; }};
  if (name == "Abs") return Formula{1, [&](In x) { return p.max(x[0], x[0] * -1); }};
  if (name == "Min") return Formula{2, [&](In x) { return p.min(x[0], x[1]); }};
  if (name == "Max") return Formula{2, [&](In x) { return p.max(x[0], x[1]); }};
  if (name == "Where") return Formula{3, [](In x) { return x[0] == 0 ? x[2] : x[1]; }};
  if (name == "Floor" || name == "Ceil") return Formula{1, [](In x) { return x[0]; }};
  if (name == "Equal") return test([&](auto& a, auto& b) { return p.equal(a, b); });
  if (name == "Less") return test([&](auto& a, auto& b) { return !p.less_equal(b, a); });
  if (name == "Greater") return test([&](auto& a, auto& b) { return !p.less_equal(a, b); });
  if (name == "LessOrEqual") return test([&](auto& a, auto& b) { return p.less_equal(a, b); });
  if (name == "GreaterOrEqual") return test([&](auto& a, auto& b) { return p.less_equal(b, a); });
  if (name == "Cast" && op.opset() >= 6) {
    const DType to = op.dtype("to", dtype);
    if (to == DType::Bool) return Formula{1, [&](In x) { return Size(!p.equal(x[0], 0)); }, to};
    if (size_of(to) >= 4 && is_signed(to)) return Formula{1, [](In x) { return x[0]; }, to};
  }
  if (is_float(dtype)) return std::nullopt;
  if (name == "Div") return Formula{2, [&](In x) { return truncated(p, x[0], x[1]); }};
  if (name != "Mod") return std::nullopt;
  return Formula{2, [&](In x) {
                   const Size rounded = truncated(p, x[0], x[1]);
                   return x[0] - x[1] * (op.flag("fmod") ? rounded : x[0] / x[1]);
                 }};
}

std::optional<Items> compute(Padder& p, const Site& op, const Formula& formula) {
  Builder& b = p.builder();
  if (op.items().size() != formula.arity || op.find("axis")) return std::nullopt;
  Numbering numbering(p);
  Values operands;
  Shape shape;
  for (const Item& item : op.items()) {
    operands.push_back(numbering.add(item));
    if (!operands.back()) return std::nullopt;
    shape = broadcast_shapes(shape, b.shape(item.tensor));
  }
  std::vector<Sizes> columns;
  for (const Value numbers : operands) {
    const std::optional<Sizes> column = numbering.look_up(b.broadcast(numbers, shape));
    if (!column) return std::nullopt;
    columns.push_back(*column);
  }
  Sizes results;
  for (int64_t i = 0; i < element_count(shape); ++i) {
    Sizes row;
    for (const Sizes& column : columns) row.push_back(column[i]);
    results.push_back(formula.apply(row));
  }
  return p.numbers({formula.dtype.value_or(b.dtype(op[formula.arity - 1])), shape}, results);
}

}  // namespace

std::optional<Items> compute_sizes(Padder& p, const Site& op) {
  const std::optional<Sizes> first = op.has(0) ? p.elements(op.items()[0]) : std::nullopt;
  if (!first) return std::nullopt;
  if (only_moves(op.name())) return move(p, op);
  const TensorType& type = p.builder().type(op[0]);
  if (op.name() == "ReduceProd" && type.rank() == 1 && !op.flag("noop_with_empty_axes")) {
    return p.numbers({type.dtype, Shape(op.flag("keepdims", true) ? 1 : 0, 1)}, {product(*first)});
  }
  const std::optional<Formula> formula = formula_of(p, op);
  return formula ? compute(p, op, *formula) : std::nullopt;
}

}  // namespace netlap::onnx
