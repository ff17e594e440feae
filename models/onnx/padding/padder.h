#pragma once

#include <functional>
#include <map>
#include <set>

#include "models/onnx/padding/extents.h"
#include "models/onnx/site.h"

namespace netlap::onnx {

/// What an Item knows beyond its Value, which is padded to a capacity. The padding may hold
/// anything, NaN included.
struct Dynamic {
  Sizes shape;
  /// Its row-major elements, if it was computed from shapes alone. The Item's Value then gives only
  /// the type: `Padder::on_device` gives one to compute with.
  std::optional<Sizes> elements;
};

/// Thrown where a graph would hold for just one value of these symbols, or no rule proves that
/// padding does no harm. The caller imports again with those axes exact.
struct Unpaddable {
  std::set<int> symbols;
};

/// How sizes that depend on data become symbols.
struct Measuring {
  /// The value of an i64 scalar in the example, given its name and its bound.
  std::function<int64_t(const std::string&, Value, int64_t)> example;
  std::function<int64_t(int64_t)> capacity;
};

/// Imports for capacities. It follows the true size of each axis through the operators, and decides
/// each question about sizes for the example's lengths, with a guard that the answer stays the
/// same. A dynamic axis always has a true size of at least 1 and a capacity of at least 2.
class Padder {
 public:
  /// Both shapes have a value for each of the inputs' symbols. Without `measuring`, sizes that
  /// depend on data are left to the Tracer.
  Padder(Builder& b, Shape example, Shape capacities, std::optional<Measuring> measuring);

  Builder& builder() const { return b_; }
  /// Whether some input of the operator is dynamic, or it has a size to measure.
  bool concerns(const Site& op) const;
  /// Imports such an operator.
  Items apply(const Site& op);
  /// Adds the nodes since the last call to the estimate of work. They read and made these items.
  void count_work(const Items& inputs, const Items& results);
  /// Notes the next output, and returns its Value.
  Value output(const Item& item);
  /// Adds `kMeasuredOutput` to the graph, if there is anything to measure.
  void output_measured();
  const Shape& example() const { return example_; }
  /// The value of `kSizesInput` in the example. It is filled in as the import goes on.
  const Tensor& example_sizes() const { return example_sizes_; }
  Extents finish() &&;

  // Questions about sizes.
  int64_t example(const Size& size) const { return size.at(example_); }
  /// Enough for the example and, if the size grows with the symbols, for their capacities.
  int64_t capacity(const Size& size) const;
  bool less_equal(const Size& a, const Size& b);
  bool equal(const Size& a, const Size& b);
  Size min(const Size& a, const Size& b);
  Size max(const Size& a, const Size& b) { return Size() - min(Size() - a, Size() - b); }
  /// For sizes that are equal in any valid model.
  void expect_equal(const Size& a, const Size& b);
  [[noreturn]] static void refuse(const Sizes& sizes);
  [[noreturn]] static void refuse(const Items& items);
  /// Refuses it unless it is constant.
  static int64_t fixed(const Size& size);

  // Items.
  Sizes shape(const Item& item) const;
  /// The elements of a short list of whole numbers, if they are constant or follow from shapes.
  std::optional<Sizes> elements(const Item& item) const;
  /// The same for any input of integers: the Tracer computes those that depend on data.
  Sizes known(const Site& op, size_t input) const;
  /// The same, but those that depend on data are measured where that is allowed.
  Sizes known_or_measured(const Site& op, size_t input);
  /// A new symbol for an integer scalar that is at most `bound`.
  Size measure(Value value, int64_t bound = INT64_MAX);
  bool measures() const { return measuring_.has_value(); }
  /// `value` with this true shape. It is cut to size on the axes that are constant.
  Item padded(Value value, Sizes shape);
  Item numbers(const TensorType& type, const Sizes& elements);
  /// The same tensor, with a Value that holds its elements.
  Item on_device(const Item& item);

  // Sizes on the device.
  /// An i64 scalar.
  Value scalar(const Size& size);
  /// The i64 vector 0, 1, ... It is the same Value each time, so that layers share their masks.
  Value counts(int64_t size);
  /// Booleans that broadcast to `x`, and are true below `size` on `axis`.
  Value inside(Value x, int64_t axis, const Size& size);
  /// `x`, cut or extended on `axis`.
  Value resized(Value x, int64_t axis, int64_t capacity);
  /// Records that `x` is zero from `size` on along `axis`, so that it is not masked again.
  void note_zeros(Value x, int64_t axis, const Size& size) { zeros_[{x, axis}].push_back(size); }
  bool has_zeros(Value x, int64_t axis, const Size& size);
  /// See TraceRequest::skips_zero_rows.
  void skip_zero_rows() { skips_zero_rows_ = true; }
  bool skips_zero_rows() const { return skips_zero_rows_; }
  /// Records that a product of `x` takes next to no time for its padding.
  void note_skipped(Value x) { skipped_.insert(x); }
  void note_append() { extents_.appends = true; }

 private:
  bool is_measurable(const Site& op, size_t input) const;
  /// Whether it is the symbol of a measured size.
  bool is_measured(const Size& size) const;
  /// Whether padding a list to this length costs next to nothing beside the work so far. Such a
  /// list gets all the room that it could need, so that no plan is outgrown.
  bool is_short_list(int64_t length) const;
  /// For an i64 scalar, unless it has one already. `kind` becomes part of its name.
  Size add_symbol(Value value, int64_t bound, std::string_view kind,
                  const std::function<int64_t(const std::string&)>& example_of);
  void guard(Guard::Kind kind, const Size& size);

  Builder& b_;
  Shape example_;
  Shape capacities_;
  std::optional<Measuring> measuring_;
  Values measured_;
  std::map<std::string, int> measures_by_node_;
  Tensor example_sizes_ = Tensor::full({DType::I64, {kMostDeviceSizes}}, 0);
  Extents extents_;
  std::set<std::pair<Guard::Kind, std::string>> guarded_;
  std::map<std::pair<Value, int64_t>, Sizes> zeros_;
  std::map<int64_t, Value> counts_;
  std::set<Value> skipped_;
  bool skips_zero_rows_ = false;
  int counted_nodes_ = 0;
};

}  // namespace netlap::onnx
