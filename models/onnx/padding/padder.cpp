#include "models/onnx/padding/padder.h"

#include <algorithm>
#include <cmath>

#include "graph/ir/leaves.h"
#include "models/onnx/padding/rules.h"
#include "models/onnx/shapes.h"

namespace netlap::onnx {
namespace {

/// Longer lists are data, not shapes.
constexpr int64_t kMostElements = 64;

/// The magnitude up to which the type holds every integer. Nothing if sizes are not kept in it.
std::optional<int64_t> exact_range(DType dtype) {
  switch (dtype) {
    case DType::I64: return INT64_MAX;
    case DType::I32: return INT32_MAX;
    case DType::F64: return int64_t{1} << 53;
    case DType::F32: return int64_t{1} << 24;
    case DType::Bool: return 1;
    default: return std::nullopt;
  }
}

bool all_constant(const Sizes& sizes) { return std::ranges::all_of(sizes, &Size::is_constant); }

/// How many symbols, from the first on, include all that the size depends on.
size_t symbols_needed(const Size& size) {
  std::set<int> symbols;
  size.collect_symbols(symbols);
  return symbols.empty() ? 0 : *symbols.rbegin() + 1;
}

/// The arithmetic of Size on i64 scalars.
struct DeviceArithmetic {
  Padder& p;
  Builder& b;

  Value constant(int64_t value) const { return p.scalar(value); }
  Value symbol(int index) const { return p.scalar(Size::symbol(index)); }
  Value add(Value x, Value y) const { return b.add(x, y); }
  Value multiply(Value x, Value y) const { return b.mul(x, y); }
  Value divide(Value x, Value y) const {
    const Value signs = b.mul(b.apply(Fn::Rem, {x, y}), b.apply(Fn::Sign, {y}));
    return b.sub(b.div(x, y), b.cast(b.less(signs, 0.0), DType::I64));
  }
};

}  // namespace

Padder::Padder(Builder& b, Shape example, Shape capacities, std::optional<Measuring> measuring)
    : b_(b),
      example_(std::move(example)),
      capacities_(std::move(capacities)),
      measuring_(std::move(measuring)) {
  extents_.input_symbols = example_.size();
}

bool Padder::concerns(const Site& op) const {
  const auto is_dynamic = [](const Item& item) { return item.dynamic != nullptr; };
  if (std::ranges::any_of(op.items(), is_dynamic)) return true;
  if (op.name() == "NonZero") return measures() && !b_.is_constant(op[0]);
  if (op.name() == "NonMaxSuppression") return measures() && !b_.is_constant(op[1]);
  if (op.name() == "Compress") return measures() && !b_.is_constant(op[1]);
  if (op.name() == "Slice") return is_measurable(op, 1) || is_measurable(op, 2);
  if (op.name() == "ConstantOfShape") return is_measurable(op, 0);
  return (op.name() == "Range" || op.name() == "Expand") && is_measurable(op, 1);
}

Items Padder::apply(const Site& op) {
  if (std::optional<Items> computed = compute_sizes(*this, op)) return *computed;
  const Rule rule = find_rule(op.name());
  if (rule == nullptr) refuse(op.items());
  return rule(*this, op);
}

void Padder::count_work(const Items& inputs, const Items& results) {
  Work scale;
  int64_t most_axes = 0;
  for (const Items* items : {&results, &inputs}) {
    for (const Item& item : *items) {
      if (!item.dynamic) continue;
      Work own;
      int64_t axes = 0;
      for (int64_t axis = 0; axis < b_.rank(item.tensor); ++axis) {
        if (item.dynamic->shape[axis].is_constant()) continue;
        own = {own.size * item.dynamic->shape[axis], own.capacity * b_.shape(item.tensor)[axis]};
        ++axes;
      }
      if (axes > most_axes) scale = own;
      most_axes = std::max(most_axes, axes);
    }
  }
  const auto entry = [&](const Work& like) -> Work& {
    const auto found = std::ranges::find_if(extents_.work, [&](const Work& work) {
      return work.size == like.size && work.capacity == like.capacity;
    });
    return found != extents_.work.end() ? *found : extents_.work.emplace_back(like);
  };
  for (const Graph& graph = b_.graph(); counted_nodes_ < graph.size(); ++counted_nodes_) {
    const Node& node = graph.nodes[counted_nodes_];
    if (node.inputs.empty() || node.op.is_view()) continue;
    entry(scale).bytes += static_cast<double>(node.types[0].bytes());
    if (!node.op.traits().uses_tensor_cores) continue;
    Work& work = entry(scale);
    (skipped_.contains(node.input(0)) ? work.unpadded_flops : work.flops) +=
        node.op.flops(graph.types(node.inputs), node.types);
    ++entry(scale).products;
    for (const Value input : node.inputs) {
      entry(b_.is_constant(input) ? Work() : scale).bytes +=
          static_cast<double>(b_.type(input).bytes());
    }
  }
}

Value Padder::output(const Item& item) {
  count_work({}, {});
  extents_.outputs.push_back(shape(item));
  return on_device(item).tensor;
}

void Padder::output_measured() {
  if (!measured_.empty()) b_.output(kMeasuredOutput, stack(b_, measured_, 0));
}

Extents Padder::finish() && { return std::move(extents_); }

int64_t Padder::capacity(const Size& size) const {
  if (const std::optional<int64_t> known = size.constant()) return *known;
  const int64_t largest = size.at(capacities_);
  // A size that shrinks or wraps around gets room to spare, and a guard.
  return std::max<int64_t>(largest >= example(size) ? largest : 2 * example(size), 2);
}

void Padder::guard(Guard::Kind kind, const Size& size) {
  if (size.is_constant() || !guarded_.insert({kind, size.text()}).second) return;
  extents_.guards.push_back({kind, size, symbols_needed(size)});
}

bool Padder::less_equal(const Size& a, const Size& b) {
  const bool is_so = example(a) <= example(b);
  if (a.is_constant() && b.is_constant()) return is_so;
  // Exporters write "no bound" as the largest or smallest i64, which must not overflow here.
  const auto bounded = [](const Size& size) {
    constexpr int64_t kFar = int64_t{1} << 60;
    return size.is_constant() ? Size(std::clamp(size.at({}), -kFar, kFar)) : size;
  };
  const Size gap = bounded(b) - bounded(a);
  guard(Guard::Kind::NotNegative, is_so ? gap : Size(-1) - gap);
  return is_so;
}

bool Padder::equal(const Size& a, const Size& b) {
  const bool is_so = example(a) == example(b);
  if (!a.is_constant() || !b.is_constant()) {
    guard(is_so ? Guard::Kind::Zero : Guard::Kind::NonZero, a - b);
  }
  return is_so;
}

Size Padder::min(const Size& a, const Size& b) {
  if (a.is_constant() != b.is_constant()) {
    const auto& [limit, size] = a.is_constant() ? std::tie(a, b) : std::tie(b, a);
    // A list that is cut to its best few may be shorter than that in one call and not in the next.
    const int64_t most = limit.at({});
    if (is_measured(size) && most > 1 && most < capacity(size) && is_short_list(most)) {
      const int64_t smaller = std::min(example(size), most);
      return add_symbol(b_.min(scalar(size), scalar(limit)), most, " cut",
                        [&](const std::string& /*name*/) { return smaller; });
    }
  }
  // On a tie the dynamic one is taken, so that what follows holds for smaller lengths too.
  if (a.is_constant()) return less_equal(b, a) ? b : a;
  return less_equal(a, b) ? a : b;
}

void Padder::expect_equal(const Size& a, const Size& b) {
  if (a.is_constant() != b.is_constant() || !equal(a, b)) refuse(Sizes{a, b});
}

void Padder::refuse(const Sizes& sizes) {
  Unpaddable refusal;
  for (const Size& size : sizes) size.collect_symbols(refusal.symbols);
  throw refusal;
}

void Padder::refuse(const Items& items) {
  Sizes sizes;
  for (const Item& item : items) {
    if (!item.dynamic) continue;
    const Sizes& own = item.dynamic->elements ? *item.dynamic->elements : item.dynamic->shape;
    sizes.insert(sizes.end(), own.begin(), own.end());
  }
  refuse(sizes);
}

int64_t Padder::fixed(const Size& size) {
  if (!size.is_constant()) refuse(Sizes{size});
  return size.at({});
}

Sizes Padder::shape(const Item& item) const {
  if (!item.tensor) fail("an input must be a tensor");
  return item.dynamic ? item.dynamic->shape : to_sizes(b_.shape(item.tensor));
}

std::optional<Sizes> Padder::elements(const Item& item) const {
  if (item.dynamic) return item.dynamic->elements;
  if (!item.tensor || b_.type(item.tensor).count() > kMostElements) return std::nullopt;
  const std::optional<int64_t> range = exact_range(b_.dtype(item.tensor));
  const std::optional<Tensor> value = b_.constant_value(item.tensor);
  if (!range || !value) return std::nullopt;
  const auto is_whole = [&](double x) {
    return x == std::floor(x) && std::fabs(x) <= static_cast<double>(*range);
  };
  if (is_float(value->dtype()) && !std::ranges::all_of(value->to_vector<double>(), is_whole)) {
    return std::nullopt;
  }
  return to_sizes(value->to_vector<int64_t>());
}

Sizes Padder::known(const Site& op, size_t input) const {
  const Item& item = input_of(op, input);
  if (std::optional<Sizes> listed = elements(item)) return *listed;
  if (item.dynamic) refuse(item);
  return to_sizes(op.known_integers(input));
}

/// An input of the model is cheaper to compare on the host.
bool Padder::is_measurable(const Site& op, size_t input) const {
  if (!measures() || !op.has(input) || op.items()[input].dynamic) return false;
  const Value value = op[input];
  return !b_.is_constant(value) && !b_.producer(value).as<Input>() &&
         accepts(Domain::Integer, b_.dtype(value)) && b_.type(value).count() == 1;
}

Sizes Padder::known_or_measured(const Site& op, size_t input) {
  return is_measurable(op, input) ? Sizes{measure(op[input])} : known(op, input);
}

bool Padder::is_measured(const Size& size) const {
  const size_t needed = symbols_needed(size);
  return needed > extents_.input_symbols && size == Size::symbol(static_cast<int>(needed - 1));
}

bool Padder::is_short_list(int64_t length) const {
  constexpr int64_t kShortInAnyModel = 4096;
  /// Sorting a list and gathering from it take about as long as moving 100 bytes an entry.
  constexpr double kWorkBytesForEntry = 4096;
  double bytes = 0;
  for (const Work& work : extents_.work) bytes += work.bytes;
  return length <= kShortInAnyModel || static_cast<double>(length) * kWorkBytesForEntry <= bytes;
}

Size Padder::measure(Value value, int64_t bound) {
  if (!measuring_) refuse(Sizes());
  value = b_.cast(as_scalar(b_, value), DType::I64);
  return add_symbol(value, bound, "", [&](const std::string& name) {
    return measuring_->example(name, value, bound);
  });
}

Size Padder::add_symbol(Value value, int64_t bound, std::string_view kind,
                        const std::function<int64_t(const std::string&)>& example_of) {
  const std::string node = b_.origin().label().append(kind);
  const std::string name = fmt::format("{} {}", node, ++measures_by_node_[node]);
  const size_t index = std::ranges::find(measured_, value) - measured_.begin();
  if (index == measured_.size()) {
    const int64_t size = example_of(name);
    const int64_t room = is_short_list(bound)
                             ? bound
                             : std::min(measuring_->capacity(std::max<int64_t>(size, 2)), bound);
    measured_.push_back(value);
    example_.push_back(size);
    capacities_.push_back(room);
    extents_.measured.push_back({name, extents_.guards.size(), room, room == bound});
  }
  return Size::symbol(static_cast<int>(extents_.input_symbols + index));
}

Item Padder::padded(Value value, Sizes shape) {
  if (b_.rank(value) != std::ssize(shape)) refuse(shape);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    Size& size = shape[axis];
    const int64_t room = b_.shape(value)[axis];
    if (example(size) < 0 || !less_equal(size, room)) refuse(shape);
    if (!less_equal(1, size)) {
      equal(size, 0);
      size = 0;
    } else if (room == 1) {
      size = 1;
    }
    if (size.is_constant()) value = resized(value, axis, size.at({}));
  }
  if (all_constant(shape)) return {value};
  return {.tensor = value, .dynamic = std::make_shared<Dynamic>(Dynamic{std::move(shape)})};
}

Item Padder::numbers(const TensorType& type, const Sizes& elements) {
  const std::optional<int64_t> range = exact_range(type.dtype);
  const auto is_exact = [&](const Size& size) {
    return type.dtype == DType::I64 || (less_equal(size, *range) && less_equal(-*range, size));
  };
  if (!range || !std::ranges::all_of(elements, is_exact)) refuse(elements);
  const Value examples =
      b_.constant(Tensor::of(type.shape, evaluate(elements, example_)).cast(type.dtype));
  if (all_constant(elements)) return {examples};
  return {.tensor = examples,
          .dynamic = std::make_shared<Dynamic>(Dynamic{to_sizes(type.shape), elements})};
}

Item Padder::on_device(const Item& item) {
  if (!item.dynamic || !item.dynamic->elements) return item;
  Values parts;
  for (const Size& size : *item.dynamic->elements) parts.push_back(scalar(size));
  const TensorType type = b_.type(item.tensor);
  return {b_.cast(b_.reshape(stack(b_, parts, 0), type.shape), type.dtype)};
}

Value Padder::scalar(const Size& size) {
  if (size.is_constant()) return b_.constant(Tensor::of<int64_t>({}, {size.at({})}));
  if (const size_t needed = symbols_needed(size); needed > extents_.input_symbols) {
    if (size != Size::symbol(static_cast<int>(needed - 1))) {
      return size.compute(DeviceArithmetic{*this, b_});
    }
    return measured_[needed - 1 - extents_.input_symbols];
  }
  Sizes& listed = extents_.device_sizes;
  const int64_t index = std::ranges::find(listed, size) - listed.begin();
  if (index == kMostDeviceSizes) refuse(listed);
  if (index == std::ssize(listed)) listed.push_back(size);
  example_sizes_.values<int64_t>()[index] = example(size);
  return select(b_, b_.input(kSizesInput, {DType::I64, {kMostDeviceSizes}}), 0, index);
}

Value Padder::counts(int64_t size) {
  Value& known = counts_[size];
  if (!known) known = positions(b_, {size}, 0);
  return known;
}

Value Padder::inside(Value x, int64_t axis, const Size& size) {
  return b_.less(along(b_, counts(b_.shape(x)[axis]), axis, b_.rank(x)), scalar(size));
}

Value Padder::resized(Value x, int64_t axis, int64_t capacity) {
  const int64_t room = b_.shape(x)[axis];
  if (capacity == room) return x;
  if (capacity < room) return b_.slice(x, axis, 0, capacity);
  Shape after(b_.rank(x));
  after[axis] = capacity - room;
  return b_.pad(x, Shape(b_.rank(x)), after);
}

bool Padder::has_zeros(Value x, int64_t axis, const Size& size) {
  const auto found = zeros_.find({x, axis});
  return found != zeros_.end() && std::ranges::any_of(found->second, [&](const Size& noted) {
           return example(noted) == example(size) && equal(noted, size);
         });
}

}  // namespace netlap::onnx
