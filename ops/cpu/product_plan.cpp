#include "ops/cpu/product_plan.h"

#include <numeric>

#include "ops/primitives/conv.h"
#include "ops/primitives/matmul.h"
#include "runtime/base/thread_pool.h"

namespace netlap::cpu {
namespace {

Matrix matrix_of(const View& view, bool as_rows) {
  Matrix matrix;
  const int64_t last = view.rank() - 1;
  for (int64_t axis = 0; axis < last; ++axis) {
    const bool in_rows = as_rows || axis == last - 1;
    (in_rows ? matrix.rows : matrix.batch).add(view.shape[axis], view.strides[axis]);
  }
  matrix.columns.add(view.shape[last], view.strides[last]);
  return matrix;
}

ProductPlan plan_matmul(const Call& call, const Epilogue& epilogue) {
  const bool shared = call.inputs[1].rank() == 2;
  const Product product{matrix_of(call.inputs[0], shared), matrix_of(call.inputs[1], shared),
                        matrix_of(call.outputs[0], shared), 0, epilogue.activation};
  return {.products = {product}, .epilogue = epilogue};
}

/// Arranges for an input to be padded, and returns the view that the products read. Nothing if the
/// copy would be mostly zeros.
std::optional<View> pad(ProductPlan& plan, size_t input, const View& source, const Shape& before,
                        const Shape& after) {
  Shape shape = source.shape;
  auto count = static_cast<double>(shape[0] * shape[1]);
  for (size_t i = 0; i < before.size(); ++i) {
    shape[i + 2] += before[i] + after[i];
    count *= static_cast<double>(shape[i + 2]);
  }
  if (shape == source.shape) return source;
  if (count > 32 * static_cast<double>(source.count()) + (1 << 22)) return std::nullopt;
  plan.padding = {input, source, View::dense({source.dtype, shape}, channels_last(source.rank())),
                  before};
  return plan.padding->padded;
}

/// A tensor of [N, C, spatial...] as a matrix for each group, with a row for each position.
Matrix positions_by_channels(const View& view, int64_t groups) {
  const int64_t channels = view.shape[1] / groups;
  Matrix matrix{{groups, channels * view.strides[1]},
                {view.shape[0], view.strides[0]},
                {channels, view.strides[1]}};
  for (int64_t i = 2; i < view.rank(); ++i) matrix.rows.add(view.shape[i], view.strides[i]);
  return matrix;
}

/// The same with all the taps of a position's window in its row. `x` has its padding.
Matrix positions_by_taps(const ConvProblem& p, const View& x) {
  Matrix matrix{{p.groups, p.w.shape[1] * x.strides[1]}, {x.shape[0], x.strides[0]}};
  for (int64_t i = 2; i < x.rank(); ++i) {
    matrix.rows.add(p.y.shape[i], p.window.strides[i - 2] * x.strides[i]);
    matrix.columns.add(p.w.shape[i], p.window.dilations[i - 2] * x.strides[i]);
  }
  matrix.columns.add(p.w.shape[1], x.strides[1]);
  return matrix;
}

Matrix taps_by_filters(const View& w, int64_t groups) {
  const int64_t filters = w.shape[0] / groups;
  Matrix matrix{{groups, filters * w.strides[0]}, {}, {filters, w.strides[0]}};
  for (int64_t i = 2; i < w.rank(); ++i) matrix.rows.add(w.shape[i], w.strides[i]);
  matrix.rows.add(w.shape[1], w.strides[1]);
  return matrix;
}

Matrix transposed(Matrix matrix) {
  std::swap(matrix.rows, matrix.columns);
  return matrix;
}

bool is_depthwise(const ConvProblem& p, const View& windowed) {
  return p.groups > 1 && p.w.shape[0] == p.groups && p.w.shape[1] == 1 && windowed.strides[1] == 1;
}

/// The forward convolution, or the weight's gradient.
std::optional<ProductPlan> plan_windows(const ConvProblem& p) {
  ProductPlan plan{.epilogue = p.epilogue};
  const std::optional<View> x = pad(plan, 0, p.x, p.window.pad_before, p.window.pad_after);
  if (!x) return std::nullopt;
  plan.by_channel = is_depthwise(p, *x);
  const Matrix windows = positions_by_taps(p, *x);
  const Matrix w = taps_by_filters(p.w, p.groups);
  const Matrix y = positions_by_channels(p.y, p.groups);
  if (p.result == ConvProblem::Result::Y) {
    plan.products = {{windows, w, y, y.columns.size(), p.epilogue.activation}};
  } else if (plan.by_channel) {
    plan.products = {{transposed(windows), y, w}};
  } else {
    plan.products = {{transposed(y), windows, transposed(w)}};
    plan.b_input = 0;
    plan.keep_b_whole = false;
  }
  return plan;
}

/// Along one axis, the positions of x that are `first` modulo the stride. They all meet the same
/// taps, so their gradient is a convolution of dy with unit stride.
struct Residue {
  int64_t first = 0;
  int64_t positions = 0;
  int64_t taps = 0;
  int64_t last_tap = 0;
  int64_t tap_step = 1;
  int64_t y_first = 0;  ///< where the first position meets the last tap; may be negative
  int64_t y_step = 1;   ///< from there to the tap before

  Residue(const ConvProblem& p, int64_t axis, int64_t residue) : first(residue) {
    const int64_t stride = p.window.strides[axis];
    const int64_t dilation = p.window.dilations[axis];
    positions = ceil_div(p.x.shape[axis + 2] - first, stride);
    tap_step = stride / std::gcd(stride, dilation);
    y_step = dilation / std::gcd(stride, dilation);
    for (int64_t tap = 0; tap < p.w.shape[axis + 2]; ++tap) {
      const int64_t reach = first + p.window.pad_before[axis] - tap * dilation;
      if (reach % stride != 0) continue;
      ++taps;
      last_tap = tap;
      y_first = reach / stride;
    }
  }

  int64_t y_end() const { return y_first + (taps - 1) * y_step + positions; }
};

/// The gradient at the positions of x that have these residues. `y` has `before` zeros in front.
Product gradient_of(const ConvProblem& p, const std::vector<Residue>& residues, const View& y,
                    const Shape& before) {
  const int64_t filters = p.w.shape[0] / p.groups;
  const int64_t channels = p.w.shape[1];
  Matrix a{{p.groups, filters * y.strides[1]}, {y.shape[0], y.strides[0]}};
  Matrix b{{p.groups, filters * p.w.strides[0]}, {}, {channels, p.w.strides[1]}};
  Matrix c{{p.groups, channels * p.x.strides[1]},
           {p.x.shape[0], p.x.strides[0]},
           {channels, p.x.strides[1]}};
  for (size_t i = 0; i < residues.size(); ++i) {
    const Residue& r = residues[i];
    a.offset += (r.y_first + before[i]) * y.strides[i + 2];
    a.rows.add(r.positions, y.strides[i + 2]);
    a.columns.add(r.taps, r.y_step * y.strides[i + 2]);
    b.offset += r.last_tap * p.w.strides[i + 2];
    b.rows.add(r.taps, -r.tap_step * p.w.strides[i + 2]);
    c.offset += r.first * p.x.strides[i + 2];
    c.rows.add(r.positions, p.window.strides[i] * p.x.strides[i + 2]);
  }
  a.columns.add(filters, y.strides[1]);
  b.rows.add(filters, p.w.strides[0]);
  return {a, b, c};
}

std::optional<ProductPlan> plan_input_gradient(const ConvProblem& p) {
  constexpr int64_t kMostProducts = 4096;
  const int64_t rank = p.window.rank();
  Shape counts(rank);
  for (int64_t i = 0; i < rank; ++i) counts[i] = std::min(p.window.strides[i], p.x.shape[i + 2]);
  if (element_count(counts) > kMostProducts) return std::nullopt;

  ProductPlan plan;
  std::vector<std::vector<Residue>> classes;
  Shape before(rank);
  Shape after(rank);
  Shape index(rank);
  do {
    std::vector<Residue> residues;
    for (int64_t i = 0; i < rank; ++i) residues.emplace_back(p, i, index[i]);
    if (std::ranges::any_of(residues, [](const Residue& r) { return r.taps == 0; })) {
      plan.leaves_gaps = true;
      continue;
    }
    for (int64_t i = 0; i < rank; ++i) {
      before[i] = std::max(before[i], -residues[i].y_first);
      after[i] = std::max(after[i], residues[i].y_end() - p.y.shape[i + 2]);
    }
    classes.push_back(std::move(residues));
  } while (advance(index, counts));

  const std::optional<View> y = pad(plan, 0, p.y, before, after);
  if (!y) return std::nullopt;
  plan.by_channel = is_depthwise(p, *y);
  for (const auto& residues : classes)
    plan.products.push_back(gradient_of(p, residues, *y, before));
  return plan;
}

bool takes_epilogue(const Call& call, const Epilogue& epilogue) {
  return (!epilogue.bias || call.inputs[Epilogue::bias_input()].is_dense()) &&
         (!epilogue.scaled_to || call.inputs[epilogue.scale_input()].is_dense()) &&
         (!epilogue.residual ||
          call.inputs[epilogue.residual_input()].strides == call.outputs[0].strides);
}

}  // namespace

template <class T>
void copy_padded(const PaddedInput& padding, const T* from, T* to) {
  const auto& source = padding.source;
  const auto& padded = padding.padded;
  const auto& before = padding.before;
  const int64_t last = source.rank() - 1;
  const int64_t channels = source.shape[1];
  const int64_t length = padded.shape[last] * channels;
  const Walk elements =
      Walk(source.shape[last], source.strides[last]).add(channels, source.strides[1]);
  const auto copy_line = [&](int64_t number) {
    T* line = to + number * length;
    int64_t offset = 0;
    for (int64_t axis = last - 1; axis >= 2; number /= padded.shape[axis--]) {
      const int64_t position = number % padded.shape[axis] - before[axis - 2];
      if (position < 0 || position >= source.shape[axis]) {
        std::fill_n(line, length, T(0));
        return;
      }
      offset += position * source.strides[axis];
    }
    T* inside = std::fill_n(line, before.back() * channels, T(0));
    gather(from + offset + number * source.strides[0], {}, {0, 1}, elements, elements.all(), inside,
           0);
    std::fill(inside + elements.size(), line + length, T(0));
  };
  parallel_for(padded.count() / length, ceil_div(16384, length), [&](int64_t begin, int64_t end) {
    for (int64_t number = begin; number < end; ++number) copy_line(number);
  });
}

template void copy_padded(const PaddedInput&, const float*, float*);
template void copy_padded(const PaddedInput&, const double*, double*);
template void copy_padded(const PaddedInput&, const uint8_t*, uint8_t*);

std::optional<ProductPlan> plan_products(const Call& call) {
  std::optional<ProductPlan> plan;
  if (const auto* matmul = call.op.as<MatMul>()) {
    plan = plan_matmul(call, matmul->epilogue);
  } else if (const std::optional<ConvProblem> conv = ConvProblem::of(call)) {
    plan =
        conv->result == ConvProblem::Result::X ? plan_input_gradient(*conv) : plan_windows(*conv);
  }
  if (!plan || !call.outputs[0].is_dense() || !takes_epilogue(call, plan->epilogue)) {
    return std::nullopt;
  }
  return plan;
}

}  // namespace netlap::cpu
