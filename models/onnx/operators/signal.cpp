// A Fourier transform is a product with its basis. At the lengths of speech frames that is quick,
// and it gets the tensor cores and a gradient for nothing.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "models/onnx/operators.h"
#include "ops/primitives/conv.h"

namespace netlap::onnx {
namespace {

struct Transform {
  int64_t length = 0;
  int64_t inputs = 0;       ///< positions read; the rest are zeros
  int64_t input_parts = 1;  ///< 2 if complex
  int64_t outputs = 0;
  int64_t output_parts = 2;  ///< 1 if the inputs are half of a real signal's spectrum
  bool inverse = false;
};

/// [inputs, input_parts, outputs, output_parts].
Value basis_of(Builder& b, const Transform& t, DType dtype) {
  const Shape shape = {t.inputs, t.input_parts, t.outputs, t.output_parts};
  expect_table(shape);
  const Tensor basis({DType::F64, shape});
  double* next = basis.values<double>().data();
  const auto length = static_cast<double>(t.length);
  for (int64_t i = 0; i < t.inputs; ++i) {
    const bool has_mirror = t.output_parts == 1 && i > 0 && 2 * i < t.length;
    const double scale = (t.inverse ? 1 / length : 1) * (has_mirror ? 2 : 1);
    for (int64_t imaginary = 0; imaginary < t.input_parts; ++imaginary) {
      for (int64_t k = 0; k < t.outputs; ++k) {
        const double turns = static_cast<double>(i * k % t.length) / length;
        const double angle =
            2 * std::numbers::pi * ((t.inverse ? turns : -turns) + (imaginary ? 0.25 : 0));
        *next++ = scale * std::cos(angle);
        if (t.output_parts == 2) *next++ = scale * std::sin(angle);
      }
    }
  }
  return b.constant(basis.cast(dtype));
}

Items dft(Builder& b, const Site& op) {
  const int64_t rank = b.rank(op.ranked(0, 2, kMostAxes));
  const int64_t stated =
      op.opset() < 20 ? op.integer("axis", 1) : (op.has(2) ? op.known_integer(2) : -2);
  const int64_t axis = bounded(to_axis(stated, rank), 0, rank - 2, "the axis");
  const Value x = move_axis(b, b.widen(op[0]), axis, rank - 2);
  const int64_t size = b.shape(x)[rank - 2];
  const bool inverse = op.flag("inverse");
  const bool to_real = inverse && op.flag("onesided");
  const int64_t length = op.has(1) ? op.known_integer(1) : (to_real ? 2 * (size - 1) : size);
  const int64_t half = bounded(length, 1, INT32_MAX, "dft_length") / 2 + 1;
  const Transform t{length,
                    std::min(size, to_real ? half : length),
                    bounded(b.shape(x).back(), 1, 2, "the last axis"),
                    op.flag("onesided") && !inverse ? half : length,
                    to_real ? 1 : 2,
                    inverse};
  const Shape batch = part(b.shape(x), 0, rank - 2);
  const int64_t depth = t.inputs * t.input_parts;
  const Value y =
      b.matmul(b.reshape(b.slice(x, rank - 2, 0, t.inputs), batch + Shape{depth}),
               b.reshape(basis_of(b, t, b.dtype(x)), {depth, t.outputs * t.output_parts}));
  const Value spectrum = b.reshape(y, batch + Shape{t.outputs, t.output_parts});
  return b.cast(move_axis(b, spectrum, rank - 2, axis), b.dtype(op[0]));
}

/// A strided convolution with the windowed basis.
Items stft(Builder& b, const Site& op) {
  const Value x = b.widen(b.rank(op[0]) == 2 ? b.unsqueeze(op[0], 2) : op.ranked(0, 3, 3));
  const Shape& shape = b.shape(x);
  const int64_t stated =
      op.has(3) ? op.known_integer(3) : (op.has(2) ? b.type(op[2]).count() : shape[1]);
  const int64_t length = bounded(stated, 1, shape[1], "the frame's length");
  const Transform t{length, length, bounded(shape[2], 1, 2, "the last axis"),
                    op.flag("onesided", true) ? length / 2 + 1 : length};
  Value basis = basis_of(b, t, b.dtype(x));
  if (op.has(2)) basis = b.mul(basis, b.reshape(b.widen(op[2]), {length, 1, 1, 1}));
  const Value weight = b.swap_axes(b.reshape(basis, {length, t.input_parts, 2 * t.outputs}), 0, 2);
  const Window window{{op.known_integer(1)}, {1}, {0}, {0}};
  const Value frames = b.swap_axes(b.emit(Conv{window}, {b.swap_axes(x, 1, 2), weight}), 1, 2);
  return b.cast(b.reshape(frames, {shape[0], b.shape(frames)[1], t.outputs, 2}), b.dtype(op[0]));
}

/// Triangles between whole bins, evenly spaced in mels.
Items mel_weight_matrix(Builder& b, const Site& op) {
  const int64_t bands = bounded(op.known_integer(0), 1, INT32_MAX, "num_mel_bins");
  const int64_t length = bounded(op.known_integer(1), 1, INT32_MAX, "dft_length");
  const auto rate = static_cast<double>(bounded(op.known_integer(2), 1, INT32_MAX, "sample_rate"));
  const int64_t bins = length / 2 + 1;
  expect_table({bins, bands});
  const auto mel = [](double hertz) { return 2595 * std::log10(1 + hertz / 700); };
  const double low = mel(op.known_number(3));
  const double step = (mel(op.known_number(4)) - low) / static_cast<double>(bands + 2);
  const auto edge = [&](int64_t index) {
    const double hertz = 700 * (std::pow(10, (low + static_cast<double>(index) * step) / 2595) - 1);
    const double bin = std::floor(static_cast<double>(length + 1) * hertz / rate);
    if (!(bin > -1.5 && bin < static_cast<double>(bins)))
      fail("{} Hz is outside the spectrum", hertz);
    return static_cast<int64_t>(std::max(bin, 0.0));
  };
  const Tensor weights = Tensor::full({DType::F64, {bins, bands}}, 0);
  for (int64_t band = 0; band < bands; ++band) {
    const int64_t left = edge(band);
    const int64_t peak = edge(band + 1);
    const int64_t right = edge(band + 2);
    for (int64_t bin = left; bin <= right; ++bin) {
      const int64_t foot = bin < peak ? left : right;
      weights.values<double>()[bin * bands + band] =
          bin == peak ? 1 : static_cast<double>(bin - foot) / static_cast<double>(peak - foot);
    }
  }
  return b.constant(weights.cast(op.dtype("output_datatype", DType::F32)));
}

}  // namespace

Operators signal_operators() {
  return {{"DFT", dft, 17},
          {"MelWeightMatrix", mel_weight_matrix, 17, Operator::Planned},
          {"STFT", stft, 17, Operator::Smooth, {2}}};
}

}  // namespace netlap::onnx
