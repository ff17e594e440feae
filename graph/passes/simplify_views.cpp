#include "graph/passes/simplify_views.h"

#include <algorithm>
#include <set>
#include <span>

#include "graph/ir/rewrite.h"
#include "graph/passes/match.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

using Found = std::optional<Value>;

/// Where the elements of a reshaped and transposed tensor come from in its row-major source. Unlike
/// a View it survives any Reshape, because one of its axes may consist of several strided factors.
class Rearrangement {
 public:
  explicit Rearrangement(const TensorType& source)
      : factors_(View::row_major(source)), shape_(source.shape) {}

  /// Takes a Reshape or a Transpose. False if the result has no such description.
  bool apply(const Op& op) {
    if (const auto* reshape = op.as<Reshape>()) {
      shape_ = reshape->shape;
      return true;
    }
    if (!split_at_axes()) return false;
    const Axes& order = op.as<Transpose>()->order;
    Axes moved;
    for (const int64_t axis : order) {
      for (int64_t i = 0; i < factors_.rank(); ++i) {
        if (axis_of(i) == axis) moved.push_back(i);
      }
    }
    factors_ = factors_.transposed(moved);
    shape_ = permuted(shape_, order);
    return true;
  }

  /// Nothing unless each axis has a single stride.
  std::optional<View> view() const { return factors_.reshaped(shape_); }

  /// The source's axes as far as they must be split, and the order that the result has them in.
  const View& factors() const { return factors_; }

  /// Whether the rows, which all axes but the last count, come in the source's order.
  bool keeps_row_order() const {
    Shape strides;
    for (int64_t i = 0; i < factors_.rank(); ++i) {
      if (factors_.shape[i] > 1 && step_of(factors_.shape, i) >= shape_.back()) {
        strides.push_back(factors_.strides[i]);
      }
    }
    return std::ranges::is_sorted(strides, std::greater());
  }

 private:
  /// The number of elements between neighbours along an axis, in row-major order.
  static int64_t step_of(const Shape& shape, int64_t axis) {
    return element_count(Shape(shape.begin() + axis + 1, shape.end()));
  }

  int64_t axis_of(int64_t factor) const {
    int64_t axis = 0;
    while (step_of(shape_, axis) > step_of(factors_.shape, factor)) ++axis;
    return axis;
  }

  /// Splits the factors so that each lies within one axis, and drops those of size 1.
  bool split_at_axes() {
    std::set<int64_t, std::greater<>> steps = {factors_.count()};
    for (const Shape& shape : {shape_, factors_.shape}) {
      for (int64_t i = 0; i < std::ssize(shape); ++i) steps.insert(step_of(shape, i));
    }
    Shape sizes;
    for (auto outer = steps.begin(); *outer > 1; ++outer) {
      const int64_t inner = *std::next(outer);
      if (*outer % inner != 0) return false;
      sizes.push_back(*outer / inner);
    }
    factors_ = factors_.reshaped(sizes).value();
    return true;
  }

  View factors_;
  Shape shape_;
};

/// Consecutive Reshapes and Transposes, first to last.
using Chain = std::vector<const Node*>;

Chain chain_behind(const Builder& b, Value value) {
  Chain chain;
  for (const Node* node = &b.producer(value); node->as<Reshape>() || node->as<Transpose>();
       node = &b.producer(node->input(0))) {
    chain.insert(chain.begin(), node);
  }
  return chain;
}

std::optional<Rearrangement> follow(const Builder& b, std::span<const Node* const> chain) {
  Rearrangement result(b.type(chain.front()->input(0)));
  for (const Node* node : chain) {
    if (!result.apply(node->op)) return std::nullopt;
  }
  return result;
}

std::optional<View> view_of(const Builder& b, std::span<const Node* const> chain) {
  const std::optional<Rearrangement> result = follow(b, chain);
  return result ? result->view() : std::nullopt;
}

/// The tensor of `shape` whose axes, taken in `order`, list the elements of `source`.
Value rearranged(Builder& b, Value source, const Shape& shape, const Axes& order) {
  return b.transpose(b.reshape(source, permuted(shape, order)), inverse(order));
}

/// How many of the chain's Reshapes must copy, whatever the layout of its source.
int most_copies(const Builder& b, const Chain& chain) {
  // With gaps after every axis, no two of the source's can merge.
  TensorType spaced = b.type(chain.front()->input(0));
  const Shape shape = spaced.shape;
  for (int64_t& size : spaced.shape) ++size;
  View view = View::row_major(spaced).sliced(Shape(shape.size()), Shape(shape.size(), 1), shape);
  int copies = 0;
  for (const Node* node : chain) {
    const std::optional<View> next = node->op.view(view);
    copies += next ? 0 : 1;
    view = next.value_or(View::row_major(node->types[0]));
  }
  return copies;
}

/// A chain that copies several times becomes a split of axes, one Transpose and one copy.
Found copy_once(Rewriter& b, Chain chain) {
  const auto is_shared = [&](const Node* node) { return b.uses(node->input(0)) > 1; };
  chain.erase(chain.begin(),
              std::prev(std::find_if(chain.rbegin(), chain.rend() - 1, is_shared).base()));
  if (chain.size() < 3 || !chain.back()->as<Reshape>() || most_copies(b, chain) < 2) return {};
  const std::optional<Rearrangement> result = follow(b, chain);
  if (!result || result->view()) return std::nullopt;
  const View& factors = result->factors();
  return b.reshape(rearranged(b, chain.front()->input(0), factors.shape, factors.order()),
                   chain.back()->types[0].shape);
}

Found shorten_chain(Rewriter& b, const Node& last) {
  Chain chain = chain_behind(b, last.input(0));
  chain.push_back(&last);
  for (std::span rest(chain); rest.size() > 2; rest = rest.subspan(1)) {
    if (const std::optional<View> view = view_of(b, rest)) {
      return rearranged(b, rest.front()->input(0), view->shape, view->order());
    }
  }
  return copy_once(b, chain);
}

/// Applies where the sliced axis is the outermost part of one of the source's axes.
Found slice_source(Builder& b, const Slice& op, Value x) {
  const Chain chain = chain_behind(b, x);
  if (chain.size() < 2 || op.steps != Shape(op.steps.size(), 1)) return std::nullopt;
  Axes cut = all_axes(b.rank(x));
  std::erase_if(cut, [&](int64_t axis) { return op.shape[axis] == b.shape(x)[axis]; });
  const std::optional<View> view = view_of(b, chain);
  if (cut.size() != 1 || !view) return std::nullopt;
  const Value source = chain.front()->input(0);
  const View whole = View::row_major(b.type(source));
  const int64_t stride = view->strides[cut[0]];
  for (int64_t axis = 0; axis < whole.rank(); ++axis) {
    if (whole.strides[axis] * whole.shape[axis] != stride * view->shape[cut[0]] ||
        stride % whole.strides[axis] != 0) {
      continue;
    }
    const int64_t width = stride / whole.strides[axis];
    const Value part = b.slice(source, axis, op.starts[cut[0]] * width, op.shape[cut[0]] * width);
    return rearranged(b, part, op.shape, view->order());
  }
  return std::nullopt;
}

/// The two halves of the last axis, swapped and the new first negated, as in a rotary embedding.
/// That is a reversed view times a sign, which joins the pointwise work around it.
Found rotate_halves(Builder& b, const Node& concat) {
  const int64_t last = concat.types[0].rank() - 1;
  const Node* negation = applying(b, Fn::Neg, concat.input(0));
  if (!negation || concat.inputs.size() != 2 || concat.as<Concat>()->axis != last) return {};
  const Node& upper = b.producer(negation->input(0));
  const Node& lower = b.producer(concat.input(1));
  if (!upper.as<Slice>() || !lower.as<Slice>() || upper.inputs != lower.inputs) return {};
  Slice both = *lower.as<Slice>();
  Slice expected = both;
  expected.starts[last] += both.shape[last];
  if (both.steps[last] != 1 || expected.attributes() != upper.op.attributes() ||
      !is_float(concat.types[0].dtype)) {
    return std::nullopt;
  }
  Shape halves = both.shape;
  halves.insert(halves.begin() + last, 2);
  both.shape[last] *= 2;
  const Value swapped = b.slice(b.reshape(b.emit(both, lower.inputs), halves), last, 1, 2, -1);
  const Tensor signs = Tensor::of({2, 1}, std::vector{-1.0F, 1.0F}).cast(b.dtype(swapped));
  return b.reshape(b.mul(swapped, b.constant(signs)), both.shape);
}

/// Whether the node is a product whose every row depends on one row of its first input alone.
bool maps_rows(const Builder& b, const Node& node) {
  const auto* op = node.as<MatMul>();
  return op && !op->epilogue.residual && b.rank(node.input(1)) == 2;
}

bool reorders_rows(const Node& node) {
  const auto* op = node.as<Transpose>();
  return op && op->order.back() == std::ssize(op->order) - 1;
}

Value with_rows(Builder& b, const Node& product, Value rows) {
  Values inputs = product.inputs;
  inputs[0] = rows;
  return b.emit(product.op, inputs);
}

/// `transpose(x) w` becomes `transpose(x w)`.
Found transpose_after_product(Builder& b, const Node& product) {
  const Node& transpose = b.producer(product.input(0));
  if (!reorders_rows(transpose)) return std::nullopt;
  const Value result = with_rows(b, product, transpose.input(0));
  b.set_origin(transpose.origin);
  return b.emit(transpose.op, {result});
}

/// `transpose(x w)` becomes `transpose(x) w`, if that undoes a reordering of the rows of x.
Found transpose_before_product(Rewriter& b, const Node& transpose) {
  const Value y = transpose.input(0);
  const Node* reshape = b.sole_producer<Reshape>(y);
  const Node* product = b.sole_producer<MatMul>(reshape ? reshape->input(0) : y);
  if (!product || !maps_rows(b, *product) || product->types[0].shape.back() != b.shape(y).back()) {
    return std::nullopt;
  }
  const Value x = product->input(0);
  const Chain chain = chain_behind(b, x);
  std::optional<Rearrangement> rows = chain.empty() ? std::nullopt : follow(b, chain);
  if (!rows || rows->keeps_row_order()) return std::nullopt;
  Shape shape = b.shape(y);
  shape.back() = b.shape(x).back();
  if (!rows->apply(Reshape{shape}) || !rows->apply(transpose.op) || !rows->keeps_row_order()) {
    return std::nullopt;
  }
  const Value reordered = b.emit(transpose.op, {b.reshape(x, shape)});
  b.set_origin(product->origin);
  return with_rows(b, *product, reordered);
}

/// For each node, whether a Transpose reads its result, directly or through other views.
std::vector<bool> find_transposed(const Graph& graph) {
  std::vector<bool> transposed(graph.size());
  for (int i = graph.size() - 1; i >= 0; --i) {
    const Node& node = graph.nodes[i];
    if (node.as<Transpose>() || (node.op.is_view() && transposed[i])) {
      transposed[node.input(0).node] = true;
    }
  }
  return transposed;
}

Found simplify(Rewriter& b, const Node& node, bool is_transposed) {
  if (const auto* slice = node.as<Slice>()) return slice_source(b, *slice, node.input(0));
  if (node.as<Concat>()) return rotate_halves(b, node);
  if (maps_rows(b, node) && is_transposed) return transpose_after_product(b, node);
  if (reorders_rows(node)) {
    if (const Found product = transpose_before_product(b, node)) return product;
  }
  return node.as<Reshape>() || node.as<Transpose>() ? shorten_chain(b, node) : std::nullopt;
}

}  // namespace

bool simplify_views(Graph& graph) {
  const std::vector<bool> transposed = find_transposed(graph);
  size_t index = 0;
  return rewrite(graph, [&](Rewriter& b, const Node& node) -> std::optional<Values> {
    const Found found = simplify(b, node, transposed[index++]);
    return found ? std::optional(Values{*found}) : std::nullopt;
  });
}

}  // namespace netlap
