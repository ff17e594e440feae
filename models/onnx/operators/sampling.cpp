// Operators that read an image at positions which are themselves computed.
#include <algorithm>

#include "models/onnx/interpolation.h"
#include "models/onnx/operators.h"
#include "models/onnx/piecewise.h"
#include "models/onnx/windows.h"

namespace netlap::onnx {
namespace {

/// 0, 1, ... along one axis of `shape`, as floats.
Value counting(Builder& b, const Shape& shape, int64_t axis, DType dtype) {
  return b.cast(positions(b, shape, axis), dtype);
}

/// Folds positions into [low, high] as mirrors at both ends would.
Value reflected(Builder& b, Value x, double low, double high) {
  const double span = high - low;
  if (span == 0) return b.full(b.type(x), low);
  const Value phase = b.apply(Fn::Rem, {b.apply(Fn::Abs, {b.sub(x, low)}), 2 * span});
  return b.sub(high, b.apply(Fn::Abs, {b.sub(phase, span)}));
}

/// The taps along one axis for grid coordinates, which run from -1 to 1.
std::vector<Tap> grid_taps(Builder& b, const Site& op, Value coordinate, double size) {
  const std::string_view mode =
      op.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = op.choice("padding_mode", {"zeros", "border", "reflection"});
  const double margin = op.flag("align_corners") ? 0 : 0.5;
  const auto padded = [&](Value x) {
    if (padding == "zeros") return x;
    if (padding == "reflection") x = reflected(b, x, -margin, size - 1 + margin);
    return clamp(b, op, x, 0, size - 1, AtBound::Stops);
  };
  const Value x = b.sub(b.mul(b.add(coordinate, 1.0), (size - 1) / 2 + margin), margin);
  if (mode == "nearest") return {{b.apply(Fn::Round, {padded(x)}), b.scalar(1, b.dtype(x))}};
  if (mode.ends_with("linear")) return linear_taps(b, padded(x));
  std::vector<Tap> taps;
  for (const double offset : {-1, 0, 1, 2}) {
    const Value at = b.add(b.apply(Fn::Floor, {x}), offset);
    taps.push_back({padded(at), cubic_weight(b, b.apply(Fn::Abs, {b.sub(at, x)}), -0.75)});
  }
  return taps;
}

Items grid_sample(Builder& b, const Site& op) {
  const Shape& image = b.shape(op.ranked(0, 3, 7));
  const int64_t rank = std::ssize(image) - 2;
  const Shape points = part(b.shape(op.ranked(1, rank + 2, rank + 2)), 1, rank + 1);
  expect_type("the grid", b.type(op[1]), {b.dtype(op[1]), Shape{image[0]} + points + Shape{rank}});
  const Value grid = b.widen(b.reshape(op[1], {image[0], 1, element_count(points), rank}));
  std::vector<std::vector<Tap>> axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Value coordinate = select(b, grid, 3, rank - 1 - axis);
    axes.push_back(grid_taps(b, op, coordinate, static_cast<double>(image[axis + 2])));
  }
  return b.reshape(interpolate(b, op[0], axes), part(image, 0, 2) + points);
}

/// The samples of every region along one axis, each [regions, bins, samples a bin].
struct Samples {
  Value position;
  Value used;   ///< a region may have fewer samples than the largest
  Value count;  ///< a bin; [regions, 1, 1]
};

Samples region_samples(Builder& b, const Site& op, int64_t coordinate, int64_t bins) {
  const bool centered =
      op.opset() >= 16 && op.choice("coordinate_transformation_mode",
                                    {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const auto corner = [&](int64_t index) {
    const Value given = b.unsqueeze(b.slice(b.widen(op[1]), 1, index, 1), 2);
    return b.sub(b.mul(given, op.number("spatial_scale", 1)), centered ? 0.5 : 0);
  };
  const Value start = corner(coordinate);
  const Value extent = b.sub(corner(coordinate + 2), start);
  const Value bin = b.div(centered ? extent : b.max(extent, 1.0), static_cast<double>(bins));
  const auto ratio = static_cast<double>(op.integer("sampling_ratio", 0));
  const Value count = ratio > 0 ? b.full(b.type(bin), ratio) : b.apply(Fn::Ceil, {bin});
  const double most = op.known(b.max(b.reduce(Fn::Max, count, {0}), 1.0)).to_vector<double>()[0];
  if (!(most <= kMostTrips)) fail("a region needs {} samples a bin", most);
  const Shape shape = {1, bins, static_cast<int64_t>(most)};
  const Value sample = counting(b, shape, 2, b.dtype(bin));
  const Value within = b.div(b.add(sample, 0.5), b.max(count, 1.0));
  const Value position =
      b.add(start, b.mul(b.add(counting(b, shape, 1, b.dtype(bin)), within), bin));
  return {position, b.broadcast(b.less(sample, count), b.shape(position)), b.max(count, 1.0)};
}

/// The two pixels around each sample along one axis, each [regions, bins, 2 * samples a bin].
struct Neighbours {
  Value index;
  Value weight;
  Value used;
  Value inside;  ///< used, and at most a pixel away from the image
};

Neighbours neighbours_of(Builder& b, const Samples& samples, int64_t pixels) {
  const auto size = static_cast<double>(pixels);
  const Value x = samples.position;
  const Value near = b.apply(Fn::And, {b.less_equal(-1.0, x), b.less_equal(x, size)});
  const Value inside = b.apply(Fn::And, {near, samples.used});
  const std::vector<Tap> taps =
      linear_taps(b, b.where(inside, b.min(b.max(x, 0.0), size - 1), 0.0));
  return {b.cast(b.min(b.concat({taps[0].position, taps[1].position}, 2), size - 1), DType::I64),
          b.concat({taps[0].weight, taps[1].weight}, 2), b.concat({samples.used, samples.used}, 2),
          b.concat({inside, inside}, 2)};
}

/// [pixels + 1, channels]: the channels of each pixel side by side, so that a sample reads whole
/// rows. The last row is zeros, for samples outside the image.
Value pixel_table(Builder& b, Value image) {
  const Shape& shape = b.shape(image);
  const Value flat = b.reshape(b.transpose(image, {0, 2, 3, 1}), {element_count(shape)});
  return b.reshape(b.pad(flat, {0}, {shape[1]}), {shape[0] * shape[2] * shape[3] + 1, shape[1]});
}

/// The weighted sum of rows of `table` over the taps, which are axis 3 of the other arguments. If
/// `used` is given, the largest weighted row instead, as the standard has it.
Value pool_pixels(Builder& b, Value table, Value pixel, Value weight, Value used) {
  // The gathered rows are many times the result's size. In parts of a few MiB they stay in a cache.
  constexpr int64_t kPartElements = 1 << 21;
  constexpr int64_t kMostParts = 32;
  const int64_t regions = b.shape(pixel)[0];
  const int64_t elements = element_count({b.type(pixel).count(), b.shape(table)[1]});
  const int64_t size =
      ceil_div(regions, std::clamp<int64_t>(elements / kPartElements, 1, kMostParts));
  Values parts;
  for (int64_t first = 0; first < regions || parts.empty(); first += size) {
    const auto part_of = [&](Value x) {
      return b.slice(x, 0, first, std::min(size, regions - first));
    };
    const Value taken = b.widen(b.take(table, b.squeeze(part_of(pixel), {4}), 0));
    const Value weighted = b.mul(taken, part_of(weight));
    parts.push_back(
        used ? b.reduce(Fn::Max, b.where(part_of(used), weighted, b.slice(weighted, 3, 0, 1)), {3})
             : b.sum(weighted, {3}));
  }
  return b.concat(parts, 0);
}

Items roi_align(Builder& b, const Site& op) {
  const Shape& image = b.shape(op.ranked(0, 4, 4));
  const int64_t regions = b.shape(op.ranked(2, 1, 1))[0];
  expect_type("the regions", b.type(op[1]), {b.dtype(op[0]), {regions, 4}});
  const int64_t height = bounded(op.integer("output_height", 1), 1, INT32_MAX, "output_height");
  const int64_t width = bounded(op.integer("output_width", 1), 1, INT32_MAX, "output_width");
  const Samples down = region_samples(b, op, 1, height);
  const Samples across = region_samples(b, op, 0, width);
  const Neighbours rows = neighbours_of(b, down, image[2]);
  const Neighbours columns = neighbours_of(b, across, image[3]);
  // Both to [regions, bins down, bins across, neighbours down, neighbours across].
  const auto combined = [&](Fn fn, Value of_rows, Value of_columns) {
    return b.apply(
        fn, {b.unsqueeze(b.unsqueeze(of_rows, 2), 4), b.unsqueeze(b.unsqueeze(of_columns, 1), 3)});
  };
  const auto by_tap = [&](Value x) {
    return b.reshape(x, {regions, height, width, b.shape(x)[3] * b.shape(x)[4], 1});
  };
  const Value batch = b.reshape(b.take(b.iota({image[0]}, 0), op.indices(2), 0), {regions, 1, 1});
  const Value row = b.add(b.mul(batch, static_cast<double>(image[2])), rows.index);
  const Value pixel =
      b.where(combined(Fn::And, rows.inside, columns.inside),
              combined(Fn::Add, b.mul(row, static_cast<double>(image[3])), columns.index), -1.0);
  const bool averages = op.choice("mode", {"avg", "max"}) == "avg";
  const Value weight = averages ? combined(Fn::Mul, b.div(rows.weight, down.count),
                                           b.div(columns.weight, across.count))
                                : combined(Fn::Mul, rows.weight, columns.weight);
  const Value used = averages ? Value{} : by_tap(combined(Fn::And, rows.used, columns.used));
  const Value y = pool_pixels(b, pixel_table(b, op[0]), by_tap(pixel), by_tap(weight), used);
  return b.cast(b.transpose(b.squeeze(y, {3}), {0, 3, 1, 2}), b.dtype(op[0]));
}

/// Samples the input at each tap of each output position, then multiplies by the weight.
Items deform_conv(Builder& b, const Site& op) {
  const Shape& x = b.shape(op.ranked(0, 3, 7));
  const Shape& weight = b.shape(op.ranked(1, std::ssize(x), std::ssize(x)));
  const Shape kernel = spatial(weight);
  const Window window = stated_window(op, kernel);
  const Shape points = spatial(window.output_shape(x, kernel));
  const int64_t rank = window.rank();
  const int64_t groups = bounded(op.integer("group", 1), 1, x[1], "group");
  const int64_t fields = bounded(op.integer("offset_group", 1), 1, x[1], "offset_group");
  const int64_t images = element_count({x[0], fields});
  const Shape domain = kernel + points;
  const Value offsets = b.widen(b.reshape(op[2], Shape{images} + kernel + Shape{rank} + points));
  std::vector<std::vector<Tap>> axes;
  for (int64_t i = 0; i < rank; ++i) {
    const auto step = [&](int64_t axis, int64_t size) {
      return b.mul(counting(b, domain, axis, b.dtype(offsets)), static_cast<double>(size));
    };
    const Value regular =
        b.sub(b.add(step(i, window.dilations[i]), step(rank + i, window.strides[i])),
              static_cast<double>(window.pad_before[i]));
    const Value moved = b.add(select(b, offsets, rank + 1, i), regular);
    axes.push_back(linear_taps(b, b.reshape(moved, {images, 1, element_count(domain)})));
  }
  Value columns = interpolate(b, b.reshape(op[0], Shape{images, x[1] / fields} + spatial(x)), axes);
  if (op.has(4)) columns = b.mul(columns, b.reshape(op[4], {images, 1, element_count(domain)}));
  const int64_t depth = element_count(part(weight, 1));
  const Value product = b.matmul(b.reshape(op[1], {groups, weight[0] / groups, depth}),
                                 b.reshape(columns, {x[0], groups, depth, element_count(points)}));
  const Value y = b.reshape(product, Shape{x[0], weight[0]} + points);
  return op.has(3) ? b.add(y, b.broadcast(along(b, op[3], 1, rank + 2), b.shape(y))) : y;
}

}  // namespace

Operators sampling_operators() {
  return {{"DeformConv", deform_conv, 19},
          {"GridSample", grid_sample, 16},
          {"RoiAlign", roi_align, 10}};
}

}  // namespace netlap::onnx
