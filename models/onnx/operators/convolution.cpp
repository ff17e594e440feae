#include <algorithm>

#include "models/onnx/operators.h"
#include "models/onnx/windows.h"
#include "ops/primitives/conv.h"

namespace netlap::onnx {
namespace {

Value add_bias(Builder& b, const Site& op, Value y) {
  if (!op.has(2)) return y;
  expect_type("the bias", b.type(op[2]), {b.dtype(y), {b.shape(y)[1]}});
  return b.add(y, along(b, op[2], 1, b.rank(y)));
}

Items conv(Builder& b, const Site& op) { return add_bias(b, op, convolve(b, op, op[0], op[1])); }

/// What is cut from each end of the full result. A negative amount adds zeros.
Window transposed_window(const Site& op, const Shape& input, const Shape& full, Window window) {
  const std::string_view mode =
      op.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
  Shape wanted = op.integers("output_shape", Shape());
  if (wanted.size() == full.size() + 2) wanted = spatial(wanted);
  if (wanted.empty() && !mode.starts_with("SAME")) return window;
  if (!wanted.empty()) sized(wanted, std::ssize(full), "output_shape");
  for (size_t i = 0; i < full.size(); ++i) {
    const int64_t size = wanted.empty() ? input[i] * window.strides[i] : wanted[i];
    const int64_t total = full[i] - bounded(size, 1, INT32_MAX, "an output size");
    const int64_t cut = std::max<int64_t>(total, 0);
    window.pad_before[i] = mode == "SAME_UPPER" ? cut / 2 : cut - cut / 2;
    window.pad_after[i] = total - window.pad_before[i];
  }
  return window;
}

Items conv_transpose(Builder& b, const Site& op) {
  const Shape& x = b.shape(op.ranked(0, 3, kMostAxes));
  const Shape& weight = b.shape(op.ranked(1, std::ssize(x), std::ssize(x)));
  const Shape kernel = spatial(weight);
  const int64_t rank = std::ssize(kernel);
  const int64_t groups = bounded(op.integer("group", 1), 1, weight[0], "group");
  const Shape extra = sized(op.integers("output_padding", Shape(rank)), rank, "output_padding");
  Window window = stated_window(op, kernel);
  Shape full(rank);
  for (int64_t i = 0; i < rank; ++i) {
    full[i] = (bounded(x[i + 2], 1, INT32_MAX, "an input size") - 1) * window.strides[i] +
              reach(window, kernel, i) + bounded(extra[i], 0, INT32_MAX, "output_padding");
  }
  window = transposed_window(op, spatial(x), full, window);

  // Positions that no convolution from the result back to x would have are added afterwards.
  Shape shape = {x[0], weight[1] * groups};
  Shape appended(rank + 2);
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t size = full[i] - window.pad_before[i] - window.pad_after[i];
    if (size < 1) fail("the pads leave nothing of an output of size {}", to_string(full));
    if (window.pad_after[i] < 0 || extra[i] >= window.strides[i]) {
      appended[i + 2] = std::max<int64_t>(extra[i] - window.pad_after[i], 0);
      window.pad_after[i] = std::max<int64_t>(window.pad_after[i] - extra[i], 0);
    }
    shape.push_back(size - appended[i + 2]);
  }
  const Value y = b.emit(ConvGradInput{window, groups, shape}, {op[0], op[1]});
  return add_bias(b, op, b.pad(y, Shape(rank + 2), appended));
}

/// A transposed convolution in which each input channel stands for one tap.
Items col2im(Builder& b, const Site& op) {
  const Shape& x = b.shape(op.ranked(0, 3, 3));
  const Shape image = op.known_integers(1);
  const Shape kernel = sized(op.known_integers(2), std::ssize(image), "block_shape");
  const Window window = stated_window(op, kernel);
  const int64_t taps = element_count(kernel);
  if (x[1] % taps != 0) fail("{} channels are not whole blocks of {}", x[1], to_string(kernel));
  const Shape images = Shape{x[0] * (x[1] / taps), 1} + image;
  element_count(images);
  Shape columns = window.output_shape(images, kernel);
  columns[1] = taps;
  expect_table({taps, taps});
  const Value identity = b.equal(b.iota({taps, taps}, 0), b.iota({taps, taps}, 1));
  const Value weight = b.reshape(b.cast(identity, b.dtype(op[0])), Shape{taps, 1} + kernel);
  const Value y = b.emit(ConvGradInput{window, 1, images}, {b.reshape(op[0], columns), weight});
  return b.reshape(y, Shape{x[0], x[1] / taps} + image);
}

}  // namespace

Operators convolution_operators() {
  return {{"Col2Im", col2im, 18}, {"Conv", conv}, {"ConvTranspose", conv_transpose}};
}

}  // namespace netlap::onnx
