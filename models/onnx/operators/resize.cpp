// Resizing works axis by axis, from tables of positions and weights that are constants.
#include <algorithm>
#include <cmath>

#include "models/onnx/operators.h"

namespace netlap::onnx {
namespace {

struct Stretch {
  int64_t axis = 0;
  int64_t from = 0;
  int64_t to = 0;
  double scale = 1;
  double start = 0;  ///< of the region, as a share of the input
  double end = 1;
};

struct Method {
  std::string_view mode;
  std::string_view coordinates;
  std::string_view rounding;
  bool antialias = false;
  bool exclude_outside = false;
  double cubic_a = -0.75;
  double outside = 0;  ///< the value beyond a cropped region

  bool crops() const { return coordinates == "tf_crop_and_resize"; }
};

/// Where in the input an output position lies.
double source_of(int64_t position, const Stretch& s, std::string_view coordinates) {
  const auto x = static_cast<double>(position);
  const auto from = static_cast<double>(s.from);
  const auto to = static_cast<double>(s.to);
  // Scales are floats. Rounding a quotient to one makes 3 / 0.6 come out as the 5 it stands for.
  const auto unscaled = [&](double value) {
    const auto rounded = static_cast<double>(static_cast<float>(value / s.scale));
    return 2 * rounded == std::round(2 * rounded) ? rounded : value / s.scale;
  };
  if (coordinates == "asymmetric") return unscaled(x);
  if (coordinates == "tf_half_pixel_for_nn") return unscaled(x + 0.5);
  if (coordinates == "align_corners") return s.to > 1 ? x * (from - 1) / (to - 1) : 0;
  if (coordinates == "pytorch_half_pixel" && s.to == 1) return 0;
  if (coordinates == "tf_crop_and_resize") {
    if (s.to == 1) return (s.start + s.end) / 2 * (from - 1);
    return s.start * (from - 1) + x * (s.end - s.start) * (from - 1) / (to - 1);
  }
  const bool symmetric = coordinates == "half_pixel_symmetric";
  return unscaled(x + 0.5) - 0.5 + (symmetric ? (from - to / s.scale) / 2 : 0);
}

double rounded(double x, std::string_view rounding) {
  if (rounding == "floor") return std::floor(x);
  if (rounding == "ceil") return std::ceil(x);
  return rounding == "round_prefer_ceil" ? std::floor(x + 0.5) : std::ceil(x - 0.5);
}

Shape nearest_picks(const Stretch& s, const Method& method) {
  Shape picks;
  for (int64_t i = 0; i < s.to; ++i) {
    const double pick = rounded(source_of(i, s, method.coordinates), method.rounding);
    picks.push_back(static_cast<int64_t>(std::clamp(pick, 0.0, static_cast<double>(s.from - 1))));
  }
  return picks;
}

/// Whether each element just comes several times in a row.
bool only_repeats(const Stretch& s, const Method& method) {
  if (method.crops() || s.from == 0 || s.to == 0 || s.to % s.from != 0) return false;
  if (method.mode != "nearest") return s.from == 1 && !method.exclude_outside;
  int64_t position = 0;
  return std::ranges::all_of(nearest_picks(s, method),
                             [&](int64_t pick) { return pick == position++ / (s.to / s.from); });
}

/// One Broadcast for all axes, which costs at most one copy. An image gets a factor, if only 1, for
/// each spatial axis, since that is the form in which passes recognise upsampling.
Value repeated(Builder& b, Value x, const Shape& result) {
  Shape distinct;
  Shape all;
  for (int64_t axis = 0; axis < b.rank(x); ++axis) {
    const int64_t size = b.shape(x)[axis];
    distinct.push_back(size);
    all.push_back(size);
    if (axis < 2 && result[axis] == size) continue;
    distinct.push_back(1);
    all.push_back(result[axis] == size ? 1 : result[axis] / size);
  }
  return b.reshape(b.broadcast(b.reshape(x, distinct), all), result);
}

double tap_weight(double distance, const Method& method) {
  if (method.mode != "cubic") return std::max(1 - distance, 0.0);
  const double a = method.cubic_a;
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? ((distance - 5) * distance + 8) * distance * a - 4 * a : 0;
}

/// For each output position, whether its source lies before the element whose place it is in.
/// Nothing unless the factor is whole, and each source is less than one element from there.
std::optional<Tensor> lagging_positions(const Stretch& s, const Tensor& sources) {
  if (s.to % s.from != 0) return std::nullopt;
  const int64_t factor = s.to / s.from;
  const Tensor lags({DType::F64, {s.from, factor}});
  for (int64_t i = 0; i < s.to; ++i) {
    const int64_t place = i / factor;
    const double lag = static_cast<double>(place) - std::floor(sources.values<double>()[i]);
    if (lag != 0 && lag != 1) return std::nullopt;
    lags.values<double>()[i] = lag;
  }
  return lags.cast(DType::Bool);
}

/// Each tap reads one of two shifted views, so the whole sum is one kernel, and so is its gradient.
Value interpolate_views(Builder& b, Value x, const Stretch& s, Value weights, const Tensor& lags) {
  const int64_t radius = b.shape(weights)[0] / 2;
  const auto edge = [&](int64_t position) {
    Shape shape = b.shape(x);
    shape[s.axis] = radius;
    return b.broadcast(b.slice(x, s.axis, position, 1), shape);
  };
  const Value padded = b.concat({edge(0), x, edge(s.from - 1)}, s.axis);
  const auto from = [&](int64_t start) {
    return b.unsqueeze(b.slice(padded, s.axis, start, s.from), s.axis + 1);
  };
  Shape table(b.rank(x) + 1, 1);
  table[s.axis] = s.from;
  table[s.axis + 1] = s.to / s.from;
  const Value lagging = b.reshape(b.constant(lags), table);
  Value sum = b.scalar(0, b.dtype(x));
  for (int64_t tap = 0; tap < 2 * radius; ++tap) {
    const Value weight = b.reshape(select(b, weights, 0, tap), table);
    sum = b.add(sum, b.mul(b.where(lagging, from(tap), from(tap + 1)), weight));
  }
  Shape result = b.shape(x);
  result[s.axis] = s.to;
  return b.reshape(sum, result);
}

Value resize_smoothly(Builder& b, Value x, const Stretch& s, const Tensor& sources,
                      const Method& method) {
  const double shrink = method.antialias ? std::min(s.scale, 1.0) : 1;
  const double radius = std::ceil((method.mode == "cubic" ? 2 : 1) / shrink);
  if (!(radius <= kMostTrips)) fail("the scale {} is too small for antialiasing", s.scale);
  const auto taps = static_cast<int64_t>(2 * radius);
  expect_table({taps, s.to});
  const Tensor weights({DType::F64, {taps, s.to}});
  const Tensor indices({DType::I64, {taps, s.to}});
  double* weight = weights.values<double>().data();
  int64_t* index = indices.values<int64_t>().data();
  for (const double source : sources.values<double>()) {
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double at = std::floor(source) + static_cast<double>(tap + 1) - radius;
      const double inside = std::clamp(at, 0.0, static_cast<double>(s.from - 1));
      const bool counts = at == inside || !method.exclude_outside;
      total += weight[tap * s.to] = counts ? tap_weight(std::abs(at - source) * shrink, method) : 0;
      index[tap * s.to] = static_cast<int64_t>(inside);
    }
    for (int64_t tap = 0; tap < taps && total != 0; ++tap) weight[tap * s.to] /= total;
    ++weight;
    ++index;
  }
  const Value factors = b.constant(weights.cast(b.dtype(x)));
  if (const std::optional<Tensor> lags = lagging_positions(s, sources)) {
    return interpolate_views(b, x, s, factors, *lags);
  }
  const Value picks = b.constant(indices);
  Value sum = b.scalar(0, b.dtype(x));
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Value factor = along(b, select(b, factors, 0, tap), s.axis, b.rank(x));
    sum = b.add(sum, b.mul(b.take(x, select(b, picks, 0, tap), s.axis), factor));
  }
  return sum;
}

Value resize_axis(Builder& b, Value x, const Stretch& s, const Method& method) {
  if (s.to == 0) return b.slice(x, s.axis, 0, 0);
  if (s.from == 0) fail("axis {} is empty, and cannot be resized to {}", s.axis, s.to);
  const Tensor sources({DType::F64, {s.to}});
  for (int64_t i = 0; i < s.to; ++i)
    sources.values<double>()[i] = source_of(i, s, method.coordinates);
  const Value y = method.mode == "nearest"
                      ? b.take(x, b.constant(Tensor::of({s.to}, nearest_picks(s, method))), s.axis)
                      : resize_smoothly(b, x, s, sources, method);
  if (!method.crops()) return y;
  const Value at = b.constant(sources);
  const Value beyond =
      b.apply(Fn::Or, {b.less(at, 0.0), b.less(static_cast<double>(s.from - 1), at)});
  return b.where(along(b, beyond, s.axis, b.rank(y)), method.outside, y);
}

Value resize_all(Builder& b, Value x, std::vector<Stretch> stretches, const Method& method) {
  const DType dtype = b.dtype(x);
  const bool through_floats = !is_float(dtype) && method.mode != "nearest";
  if (through_floats) x = b.cast(x, size_of(dtype) > 2 ? DType::F64 : DType::F32);
  std::erase_if(stretches, [](const Stretch& s) {
    return s.from == s.to && s.scale == 1 && s.start == 0 && s.end == 1;
  });
  Shape result = b.shape(x);
  for (const Stretch& s : stretches) {
    result[s.axis] = bounded(s.to, 0, kMostResized, fmt::format("the new size of axis {}", s.axis));
  }
  element_count(result);  // throws before any table is made
  for (const Stretch& s : stretches) {
    if (!only_repeats(s, method)) x = resize_axis(b, x, s, method);
  }
  if (b.shape(x) != result) x = repeated(b, x, result);
  return through_floats ? saturate(b, b.apply(Fn::Round, {x}), dtype) : x;
}

void set_size(Stretch& s, double size) {
  if (!(size >= 0 && size <= 0x1p56)) fail("axis {} cannot have the size {}", s.axis, size);
  s.to = static_cast<int64_t>(size);
}

std::vector<Stretch> by_scales(const Shape& shape, const Axes& axes,
                               const std::vector<double>& scales) {
  if (scales.size() != axes.size()) fail("{} axes have {} scales", axes.size(), scales.size());
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!(scales[i] > 0)) fail("a scale must be positive, but is {}", scales[i]);
    Stretch& s = stretches.emplace_back(Stretch{axes[i], shape[axes[i]], 0, scales[i]});
    set_size(s, static_cast<float>(static_cast<double>(s.from) * s.scale));
  }
  return stretches;
}

std::vector<Stretch> by_sizes(const Shape& shape, const Axes& axes, const Shape& sizes,
                              std::string_view policy) {
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < axes.size(); ++i) {
    Stretch& s = stretches.emplace_back(Stretch{axes[i], shape[axes[i]]});
    set_size(s, static_cast<double>(sizes[i]));
    if (s.from > 0) s.scale = static_cast<double>(s.to) / static_cast<double>(s.from);
  }
  if (policy == "stretch" || stretches.empty()) return stretches;
  const auto [least, most] = std::ranges::minmax(stretches, {}, &Stretch::scale);
  for (Stretch& s : stretches) {
    s.scale = policy == "not_larger" ? least.scale : most.scale;
    set_size(s, static_cast<double>(s.from) * s.scale + 0.5);
  }
  return stretches;
}

/// Also Resize in opset 10.
Items upsample(Builder& b, const Site& op) {
  const Method method{op.choice("mode", {"nearest", "linear", "bilinear"}), "asymmetric", "floor"};
  std::vector<double> scales = op.has(1) ? op.known_numbers(1) : op.numbers("scales");
  if (op.opset() < 7 && scales.empty()) {
    scales = {1, 1, op.number("height_scale"), op.number("width_scale")};
  }
  return resize_all(b, op[0], by_scales(b.shape(op[0]), all_axes(b.rank(op[0])), scales), method);
}

Items resize(Builder& b, const Site& op) {
  if (op.opset() < 11) return upsample(b, op);
  const Method method{
      op.choice("mode", {"nearest", "linear", "cubic"}),
      op.choice("coordinate_transformation_mode",
                {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                 "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      op.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      op.flag("antialias"),
      op.flag("exclude_outside"),
      op.number("cubic_coeff_a", -0.75),
      op.number("extrapolation_value", 0)};
  const Shape& shape = b.shape(op[0]);
  const Axes axes = to_axes(op.integers("axes", all_axes(b.rank(op[0]))), b.rank(op[0]));
  std::vector<Stretch> stretches =
      op.has(3) && b.type(op[3]).count() > 0
          ? by_sizes(
                shape, axes, sized(op.known_integers(3), std::ssize(axes), "sizes"),
                op.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}))
          : by_scales(shape, axes, op.known_numbers(2));
  if (method.crops()) {
    const std::vector<double> roi = op.known_numbers(1);
    if (roi.size() != 2 * axes.size() ||
        !std::ranges::all_of(roi, [](double x) { return std::abs(x) < 1e30; })) {
      fail("roi must be {} finite numbers", 2 * axes.size());
    }
    for (size_t i = 0; i < axes.size(); ++i) {
      stretches[i].start = roi[i];
      stretches[i].end = roi[i + axes.size()];
    }
  }
  return resize_all(b, op[0], stretches, method);
}

}  // namespace

Operators resize_operators() { return {{"Resize", resize, 10}, {"Upsample", upsample}}; }

}  // namespace netlap::onnx
