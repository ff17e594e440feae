#include <algorithm>
#include <cmath>

#include "models/onnx/operators.h"
#include "models/onnx/windows.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/pool.h"

namespace netlap::onnx {
namespace {

struct Pooling {
  Pool pool;      ///< padded further where ceil_mode adds a window
  Window stated;  ///< with the model's own pads
};

Pooling pooling(Builder& b, const Site& op, Pool::Kind kind) {
  const Shape& input = b.shape(op[0]);
  const Shape kernel = op.integers("kernel_shape");
  const Window stated = sliding_window(op, input, kernel);
  expect_useful_window(kernel, spatial(input));
  Window window = stated;
  for (size_t i = 0; i < kernel.size() && op.flag("ceil_mode"); ++i) {
    const int64_t stride = window.strides[i];
    const int64_t end = window.pad_before[i] + input[i + 2];
    const int64_t span = reach(window, kernel, i);
    int64_t last = round_up(end + window.pad_after[i] - span, stride);
    if (last >= end) last -= stride;  // no window starts in the padding after the input
    const int64_t needed = std::max<int64_t>(last + span - end, 0);
    if (window.pad_after[i] < needed || window.pad_after[i] >= last + span - end + stride) {
      window.pad_after[i] = needed;
    }
  }
  return {{kind, kernel, window}, stated};
}

/// For each output position on one axis: the kernel's size over the number of taps that count.
Tensor corrections(const Pooling& p, size_t axis, int64_t input, int64_t output, bool count_pads) {
  const Window& window = p.stated;
  const int64_t low = count_pads ? 0 : window.pad_before[axis];
  const int64_t high = window.pad_before[axis] + input + (count_pads ? window.pad_after[axis] : 0);
  const int64_t size = p.pool.kernel[axis];
  expect_table({output});
  Tensor factors({DType::F64, {output}});
  for (int64_t o = 0; o < output; ++o) {
    const auto taps_before = [&](int64_t position) {
      const int64_t distance = std::max<int64_t>(position - o * window.strides[axis], 0);
      return std::min(ceil_div(distance, window.dilations[axis]), size);
    };
    const int64_t counted = std::max<int64_t>(taps_before(high) - taps_before(low), 1);
    factors.values<double>()[o] = static_cast<double>(size) / static_cast<double>(counted);
  }
  return factors;
}

Items average_pool(Builder& b, const Site& op) {
  const Pooling p = pooling(b, op, Pool::Kind::Average);
  Value y = b.emit(p.pool, {op[0]});
  Value factor = b.scalar(1, b.dtype(y));
  for (int64_t axis = 2; axis < b.rank(y); ++axis) {
    const Tensor factors = corrections(p, axis - 2, b.shape(op[0])[axis], b.shape(y)[axis],
                                       op.flag("count_include_pad"));
    if (std::ranges::all_of(factors.values<double>(), [](double x) { return x == 1; })) continue;
    factor = b.mul(factor, along(b, b.constant(factors.cast(b.dtype(y))), axis, b.rank(y)));
  }
  return b.mul(y, factor);
}

/// ONNX counts a maximum's position through the whole input.
Value flat_indices(Builder& b, const Pool& pool, const Shape& input, Value taps,
                   bool column_major) {
  const Shape& shape = b.shape(taps);
  const auto times = [&](Value x, int64_t factor) { return b.mul(x, static_cast<double>(factor)); };
  const Value plane = b.add(times(positions(b, shape, 0), input[1]), positions(b, shape, 1));
  Value flat = times(plane, element_count(spatial(input)));
  for (int64_t i = 0; i < pool.window.rank(); ++i) {
    const auto inner = static_cast<double>(element_count(part(pool.kernel, i + 1)));
    const Value tap = b.apply(
        Fn::Rem, {b.div(b.cast(taps, DType::I64), inner), static_cast<double>(pool.kernel[i])});
    const Value start = b.sub(times(positions(b, shape, i + 2), pool.window.strides[i]),
                              static_cast<double>(pool.window.pad_before[i]));
    const Value position = b.add(start, times(tap, pool.window.dilations[i]));
    const Shape faster = column_major ? part(input, 2, i + 2) : part(input, i + 3);
    flat = b.add(flat, times(position, element_count(faster)));
  }
  return flat;
}

Items max_pool(Builder& b, const Site& op) {
  Pool pool = pooling(b, op, Pool::Kind::Max).pool;
  pool.with_taps = op.wants(1);
  Values results = b.emit_all(pool, {op[0]});
  if (pool.with_taps) {
    results[1] = flat_indices(b, pool, b.shape(op[0]), results[1], op.flag("storage_order"));
  }
  return results;
}

Items max_unpool(Builder& b, const Site& op) {
  const Shape kernel = op.integers("kernel_shape");
  const Window window = stated_window(op, kernel);
  Shape shape = b.shape(op.ranked(0, window.rank() + 2, window.rank() + 2));
  for (int64_t i = 0; i < window.rank(); ++i) {
    shape[i + 2] = (bounded(shape[i + 2], 1, INT32_MAX, "an input size") - 1) * window.strides[i] +
                   kernel[i] - window.pad_before[i] - window.pad_after[i];
  }
  if (op.has(2)) shape = sized(op.known_integers(2), std::ssize(shape), "output_shape");
  const Shape line = {b.type(op[0]).count()};
  const Value zeros = b.full({b.dtype(op[0]), {element_count(shape)}}, 0);
  return b.reshape(
      b.emit(Scatter{0}, {zeros, b.reshape(op.indices(1), line), b.reshape(op[0], line)}), shape);
}

Value powered(Builder& b, Value x, double p) {
  return b.apply(Fn::Pow, {b.apply(Fn::Abs, {b.widen(x)}), p});
}

/// In opset 1, p is a float.
double order_of(const Site& op) {
  if (const auto* p = std::get_if<double>(op.find("p")); p && op.opset() < 2) {
    if (!(*p > 0)) fail("p must be positive, but is {}", *p);
    return *p;
  }
  return static_cast<double>(bounded(op.integer("p", 2), 1, INT32_MAX, "p"));
}

Items lp_pool(Builder& b, const Site& op) {
  const Pool pool = pooling(b, op, Pool::Kind::Average).pool;
  const Value mean = b.emit(pool, {powered(b, op[0], order_of(op))});
  const Value total = b.mul(mean, static_cast<double>(element_count(pool.kernel)));
  return b.cast(b.apply(Fn::Pow, {total, 1 / order_of(op)}), b.dtype(op[0]));
}

Axes spatial_axes(Builder& b, const Site& op) {
  return axis_range(2, b.rank(op.ranked(0, 2, kMostAxes)));
}

Items global_average_pool(Builder& b, const Site& op) { return b.mean(op[0], spatial_axes(b, op)); }

/// As in MaxPool, the first of several equal maxima gets the whole gradient. A reduction would
/// share it among them, so in training the elements after the first are hidden.
Items global_max_pool(Builder& b, const Site& op) {
  const Value x = op[0];
  const Axes axes = spatial_axes(b, op);
  const Value largest = b.reduce(Fn::Max, x, axes);
  if (!op.options().training || !is_float(b.dtype(x))) return largest;
  const Shape plane = spatial(b.shape(x));
  const int64_t count = element_count(plane);
  const Value position = b.reshape(b.iota({count}, 0), plane);
  const Value first =
      b.reduce(Fn::Min, b.where(b.equal(x, largest), position, static_cast<double>(count)), axes);
  return b.reduce(Fn::Max, b.where(b.less(first, position), -HUGE_VAL, x), axes);
}

Items global_lp_pool(Builder& b, const Site& op) {
  const Value total = b.sum(powered(b, op[0], order_of(op)), spatial_axes(b, op));
  return b.cast(b.apply(Fn::Pow, {total, 1 / order_of(op)}), b.dtype(op[0]));
}

}  // namespace

Operators pooling_operators() {
  return {
      {"AveragePool", average_pool},
      {"GlobalAveragePool", global_average_pool},
      {"GlobalLpPool", global_lp_pool},
      {"GlobalMaxPool", global_max_pool},
      {"LpPool", lp_pool},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool, 9},
  };
}

}  // namespace netlap::onnx
