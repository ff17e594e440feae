// Operators that compute each position from its neighbours.
#include "models/onnx/windows.h"

#include <cmath>

#include "models/onnx/padding/masks.h"
#include "models/onnx/shapes.h"
#include "ops/primitives/reduce.h"

namespace netlap::onnx {
namespace {

/// An input of [N, C, spatial...] with a fixed number of channels.
Padded image(Padder& p, const Site& op) {
  Padded x = operand(p, op, 0);
  if (x.rank() < 3) Padder::refuse(op.items());
  Padder::fixed(x.shape[1]);
  return x;
}

/// The true shape of what a sliding window makes of `x`, given its padded result.
Sizes slid_shape(Padder& p, const Site& op, const Padded& x, const Shape& kernel, Value result) {
  const Builder& b = p.builder();
  const Window window = sliding_window(op, b.shape(x.value), kernel);
  const bool pads_to_fit = op.text("auto_pad", "").starts_with("SAME");
  Sizes shape = to_sizes(b.shape(result));
  shape[0] = x.shape[0];
  for (int64_t i = 0; i < window.rank(); ++i) {
    if (!x.is_dynamic(i + 2)) continue;
    const int64_t stride = window.strides[i];
    const Size end = x.shape[i + 2] + window.pad_before[i];
    const Size spare = end + window.pad_after[i] - reach(window, kernel, i);
    // Those pads would depend on the length.
    if ((pads_to_fit && stride > 1) || !p.less_equal(0, spare)) Padder::refuse(Sizes{spare});
    Size last = spare / stride;
    if (op.flag("ceil_mode")) {
      last = (spare + (stride - 1)) / stride;
      if (p.less_equal(end, last * stride)) last = last - 1;  // it would start in the pads
    }
    shape[i + 2] = last + 1;
  }
  return shape;
}

/// The padding is set to what the operator pads with. That is done even if no window reaches it,
/// since Winograd and FFT kernels mix neighbouring positions.
Value slide(Padder& p, const Site& op, const Padded& x, Fn combine) {
  const Tensor fill = identity_of(combine, p.builder().dtype(x.value));
  return import_as_usual(op, {masked(p, x, axis_range(2, x.rank()), fill)})[0].tensor;
}

Items conv(Padder& p, const Site& op) {
  const Padded x = image(p, op);
  const Value y = slide(p, op, x, Fn::Add);
  return p.padded(y, slid_shape(p, op, x, spatial(p.builder().shape(op[1])), y));
}

Items max_pool(Padder& p, const Site& op) {
  if (op.wants(1)) Padder::refuse(op.items());
  const Padded x = image(p, op);
  const Value y = slide(p, op, x, Fn::Max);
  Items results = p.padded(y, slid_shape(p, op, x, op.integers("kernel_shape"), y));
  results.resize(op.output_count());
  return results;
}

Items average_pool(Padder& p, const Site& op) {
  Builder& b = p.builder();
  const Padded x = image(p, op);
  Value y = slide(p, op, x, Fn::Add);
  const Shape kernel = op.integers("kernel_shape");
  const Sizes shape = slid_shape(p, op, x, kernel, y);
  const bool is_padded = sliding_window(op, b.shape(x.value), kernel).is_padded();
  if (op.flag("count_include_pad") && is_padded) {
    if (op.flag("ceil_mode")) Padder::refuse(op.items());
  } else if (is_padded || op.flag("ceil_mode")) {
    // The same pooling of ones gives the share of each window's taps that are true.
    const Padded ones{b.full({b.dtype(y), reduced_shape(b.shape(x.value), {0, 1})}, 1), x.shape};
    const Value share = slide(p, op, ones, Fn::Add);
    y = b.div(y, b.where(b.equal(share, 0.0), 1.0, share));
  }
  return p.padded(y, shape);
}

Items conv_transpose(Padder& p, const Site& op) {
  Builder& b = p.builder();
  const Padded x = image(p, op);
  if (op.find("output_shape") || op.text("auto_pad", "").starts_with("SAME")) {
    Padder::refuse(op.items());
  }
  const Value y = import_as_usual(op, {masked(p, x, axis_range(2, x.rank()), 0)})[0].tensor;
  const Window window = stated_window(op, spatial(b.shape(op[1])));
  Sizes shape = to_sizes(b.shape(y));
  shape[0] = x.shape[0];
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    const Size missing = Size(b.shape(x.value)[axis]) - x.shape[axis];
    shape[axis] = shape[axis] - missing * window.strides[axis - 2];
    if (!p.less_equal(1, shape[axis])) Padder::refuse(shape);
  }
  return p.padded(y, shape);
}

Items depth_to_space(Padder& p, const Site& op) {
  const Padded x = image(p, op);
  const Value y = import_as_usual(op, {x.value})[0].tensor;
  const int64_t n = op.integer("blocksize");
  return p.padded(y, {x.shape[0], p.builder().shape(y)[1], x.shape[2] * n, x.shape[3] * n});
}

Items stft(Padder& p, const Site& op) {
  const Builder& b = p.builder();
  const Padded x = operand(p, op, 0);
  if (x.rank() < 2 || (!op.has(2) && !op.has(3))) Padder::refuse(op.items());
  if (x.rank() > 2) Padder::fixed(x.shape[2]);
  const Value y = import_as_usual(op, {masked(p, x, {1}, 0)})[0].tensor;
  const Size spare = x.shape[1] - (op.has(3) ? op.known_integer(3) : b.type(op[2]).count());
  if (!p.less_equal(0, spare)) Padder::refuse(op.items());
  return p.padded(y, {x.shape[0], spare / op.known_integer(1) + 1, b.shape(y)[2], 2});
}

/// Covers whole factors on the dynamic axes, with which no weight depends on the length. The
/// padding repeats the last element, as the taps beyond the border do.
Items resize(Padder& p, const Site& op) {
  constexpr size_t kSizes = 3;
  constexpr int64_t kExactInFloat = 1 << 24;
  Builder& b = p.builder();
  Padded x = operand(p, op, 0);
  const std::string mode = op.text("coordinate_transformation_mode", "half_pixel");
  if (op.opset() < 11 || op.flag("exclude_outside") || op.find("axes") ||
      op.text("keep_aspect_ratio_policy", "stretch") != "stretch" ||
      (mode != "half_pixel" && mode != "pytorch_half_pixel" && mode != "asymmetric")) {
    Padder::refuse(op.items());
  }
  const bool by_sizes = op.has(kSizes) && b.type(op[kSizes]).count() > 0;
  if (!by_sizes && input_of(op, 2).dynamic) Padder::refuse(op.items());
  const std::vector<double> scales = by_sizes ? std::vector<double>() : op.known_numbers(2);
  Sizes shape = by_sizes ? p.known(op, kSizes) : Sizes(scales.size());
  if (std::ssize(shape) != x.rank()) Padder::refuse(op.items());
  Shape room;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Size& size = x.shape[axis];
    if (!x.is_dynamic(axis)) {
      room.push_back(Padder::fixed(shape[axis]));
      continue;
    }
    const double factor = by_sizes ? static_cast<double>(p.example(shape[axis])) /
                                         static_cast<double>(p.example(size))
                                   : scales[axis];
    const int64_t capacity = b.shape(x.value)[axis];
    if (!(factor >= 1 && factor * static_cast<double>(capacity) < kExactInFloat) ||
        factor != std::floor(factor)) {
      Padder::refuse(Sizes{size, shape[axis]});
    }
    const auto whole = static_cast<int64_t>(factor);
    if (by_sizes) p.expect_equal(shape[axis], size * whole);
    shape[axis] = size * whole;
    room.push_back(capacity * whole);
    if (whole > 1) x.value = b.take(x.value, b.min(p.counts(capacity), p.scalar(size - 1)), axis);
  }
  const Value sizes = by_sizes ? b.constant(Tensor::of({x.rank()}, room)) : Value();
  const Value y = import_as_usual(op, {x.value, {}, {}, sizes})[0].tensor;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!x.is_dynamic(axis)) shape[axis] = b.shape(y)[axis];
  }
  return p.padded(y, shape);
}

}  // namespace

Rules window_rules() {
  return {
      {"AveragePool", average_pool},
      {"Conv", conv},
      {"ConvTranspose", conv_transpose},
      {"DepthToSpace", depth_to_space},
      {"MaxPool", max_pool},
      {"Resize", resize},
      {"STFT", stft},
  };
}

}  // namespace netlap::onnx
