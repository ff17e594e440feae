#include "models/onnx/contrib/composer.h"

#include <algorithm>

#include "models/onnx/padding/padder.h"
#include "models/onnx/tensor_proto.h"

namespace netlap::onnx {
namespace {

/// The opset whose operators the expressions mean.
constexpr int kOpset = 27;

bool is_nothing(const Operand& operand) {
  const auto* expr = std::get_if<Expr>(&operand);
  return expr != nullptr && !*expr;
}

Expr as_expr(const Composer& c, const Operand& operand, DType dtype) {
  const auto convert = [&]<class T>(const T& value) {
    if constexpr (std::is_same_v<T, Expr>) {
      return value;
    } else {
      return c.constant(Tensor::of<T>({}, {value}).cast(dtype));
    }
  };
  return std::visit(convert, operand);
}

Expr vector_of(const Composer& c, const Operands& scalars) {
  Operands parts;
  for (const Operand& one : scalars) parts.emplace_back(as_expr(c, one, DType::I64).unsqueeze({0}));
  return parts.empty() ? c.integers({}) : concat(parts, 0);
}

std::string text_of(const Attribute& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return std::to_string(*integer);
  if (const auto* number = std::get_if<double>(&value)) return fmt::format("{:g}", *number);
  const auto* text = std::get_if<std::string>(&value);
  return text != nullptr ? '"' + *text + '"' : "...";
}

}  // namespace

DType Expr::dtype() const { return composer_->builder().dtype(item_.tensor); }
int64_t Expr::rank() const { return composer_->builder().rank(item_.tensor); }

bool Expr::has_size(int64_t axis, int64_t size) const {
  axis = to_axis(axis, rank());
  return (!item_.dynamic || item_.dynamic->shape[axis].is_constant()) && this->size(axis) == size;
}

int64_t Expr::size(int64_t axis) const {
  axis = to_axis(axis, rank());
  return item_.dynamic ? Padder::fixed(item_.dynamic->shape[axis])
                       : composer_->builder().shape(item_.tensor)[axis];
}

Expr Expr::length(int64_t axis) const { return apply("Shape").take(to_axis(axis, rank())); }
Expr Expr::positions(int64_t axis) const { return call("Range", {0, length(axis), 1}); }

Expr Expr::apply(const std::string& op, Attributes attributes) const {
  return call(op, {*this}, std::move(attributes));
}

Expr Expr::cast(DType to) const {
  return to == dtype() ? *this : apply("Cast", {{"to", int64_t{code_of(to)}}});
}

Expr Expr::reshape(const Operands& shape) const {
  return call("Reshape", {*this, vector_of(*composer_, shape)});
}

Expr Expr::expand(const Operands& shape) const {
  return call("Expand", {*this, vector_of(*composer_, shape)});
}

Expr Expr::transpose(const Axes& order) const { return apply("Transpose", {{"perm", order}}); }

Expr Expr::unsqueeze(const Axes& axes) const {
  return call("Unsqueeze", {*this, composer_->integers(axes)});
}

Expr Expr::slice(int64_t axis, const Operand& begin, const Operand& end, int64_t step) const {
  const Composer& c = *composer_;
  return call("Slice", {*this, vector_of(c, {begin}), vector_of(c, {end}), c.integers({axis}),
                        c.integers({step})});
}

Expr Expr::take(const Operand& indices, int64_t axis) const {
  return call("Gather", {*this, as_expr(*composer_, indices, DType::I64)}, {{"axis", axis}});
}

Expr Expr::reduce(const std::string& op, const Axes& axes, bool keeps_axes) const {
  return call(op, {*this, composer_->integers(axes)}, {{"keepdims", int64_t{keeps_axes}}});
}

Expr Expr::channels_first() const {
  return transpose(Axes{0, rank() - 1} + axis_range(1, std::max<int64_t>(rank() - 1, 1)));
}

Expr Expr::channels_last() const {
  return transpose(Axes{0} + axis_range(2, std::max<int64_t>(rank(), 2)) + Axes{1});
}

Exprs call_all(const std::string& op, const Operands& inputs, size_t outputs,
               Attributes attributes) {
  const auto last = std::find_if(inputs.rbegin(), inputs.rend(), [](const Operand& operand) {
    return std::holds_alternative<Expr>(operand) && !is_nothing(operand);
  });
  if (last == inputs.rend()) fail("an input is missing");
  const Expr& model = std::get<Expr>(*last);
  const Composer& c = model.composer();
  Items items;
  for (const Operand& input : inputs) items.push_back(as_expr(c, input, model.dtype()).item());
  Exprs made;
  for (Item& item : c.site().call(op, std::move(items), std::move(attributes), outputs, kOpset)) {
    made.emplace_back(c, std::move(item));
  }
  return made;
}

Expr call(const std::string& op, const Operands& inputs, Attributes attributes) {
  return call_all(op, inputs, 1, std::move(attributes)).at(0);
}

Expr concat(const Operands& parts, int64_t axis) { return call("Concat", parts, {{"axis", axis}}); }

Expr where(const Expr& condition, const Operand& yes, const Operand& no) {
  return call("Where", {condition, yes, no});
}

Expr operator+(const Operand& a, const Operand& b) {
  if (is_nothing(a) && std::holds_alternative<Expr>(b)) return std::get<Expr>(b);
  if (is_nothing(b) && std::holds_alternative<Expr>(a)) return std::get<Expr>(a);
  return call("Add", {a, b});
}

Expr operator-(const Operand& a, const Operand& b) { return call("Sub", {a, b}); }
Expr operator*(const Operand& a, const Operand& b) { return call("Mul", {a, b}); }
Expr operator/(const Operand& a, const Operand& b) { return call("Div", {a, b}); }
Expr less(const Operand& a, const Operand& b) { return call("Less", {a, b}); }
Expr equal(const Operand& a, const Operand& b) { return call("Equal", {a, b}); }

bool holds(const Expr& condition) {
  return condition.composer().site().known(condition.item().tensor).values<bool>()[0];
}

Items results(const Exprs& outputs) {
  Items items;
  for (const Expr& output : outputs) items.push_back(output.item());
  return items;
}

Composer::Composer(Builder& b, const Site& op, size_t inputs,
                   const std::vector<std::string_view>& attributes)
    : b_(b), op_(op) {
  for (size_t input = inputs; input < op.items().size(); ++input) {
    if (op.has(input)) fail("input {} is not supported", input);
  }
  const Attributes others = attributes_but(attributes);
  if (!others.empty()) fail("the attribute \"{}\" is not supported", others.begin()->first);
}

Expr Composer::operator[](size_t input) const { return ranked(input, 0, kMostAxes); }

Expr Composer::ranked(size_t input, int64_t least, int64_t most) const {
  op_.ranked(input, least, most);
  return {*this, op_.items()[input]};
}

Expr Composer::size_input(size_t input) const {
  const Expr given = (*this)[input];
  if (given.item().dynamic) return given.reshape({}).cast(DType::I64);
  return constant(Tensor::of<int64_t>({}, {op_.known_integer(input)}));
}

Tensor Composer::stored(size_t input) const {
  const Item item = (*this)[input].item();
  if (item.dynamic) Padder::refuse(item);
  const std::optional<Tensor> value = b_.constant_value(item.tensor);
  return value ? *value : op_.known(item.tensor);
}

int64_t Composer::count(std::string_view attribute, std::optional<int64_t> fallback) const {
  return bounded(op_.integer(attribute, fallback), 1, INT32_MAX, attribute);
}

Attributes Composer::attributes_but(const std::vector<std::string_view>& dropped) const {
  Attributes kept = op_.attributes();
  std::erase_if(kept, [&](const auto& one) { return std::ranges::count(dropped, one.first) > 0; });
  return kept;
}

void Composer::refuse_input(size_t input, std::string_view name) const {
  if (op_.has(input)) fail("the input \"{}\" is not supported", name);
}

void Composer::expect_default(std::string_view attribute, const Attribute& value) const {
  const Attribute* given = op_.find(attribute);
  if (given == nullptr || text_of(*given) == text_of(value)) return;
  fail("{} = {} is not supported", attribute, text_of(*given));
}

Expr Composer::integers(const Shape& values) const {
  return constant(Tensor::of({std::ssize(values)}, values));
}

Operator composed(std::string_view name, Items (*import)(Builder& b, const Site& op),
                  std::vector<size_t> settings) {
  return {name, import, kOldestOpset, Operator::Composed, std::move(settings)};
}

}  // namespace netlap::onnx
