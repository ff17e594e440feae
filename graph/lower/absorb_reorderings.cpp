#include "graph/lower/absorb_reorderings.h"

#include <algorithm>
#include <set>

#include "graph/lower/fused_launch.h"
#include "ops/launch/loop_nest.h"
#include "runtime/execute/launch_choices.h"

namespace netlap {
namespace {

/// One axis of a reordering, with its stride in the buffer that is left and in the one that takes
/// its place.
struct Digit {
  int64_t size;
  int64_t old_stride;
  int64_t new_stride;
};

/// With the largest old stride first.
using Reordering = std::vector<Digit>;

Reordering inverse(Reordering digits) {
  for (Digit& digit : digits) std::swap(digit.old_stride, digit.new_stride);
  std::ranges::sort(digits, std::greater{}, &Digit::old_stride);
  return digits;
}

bool is_plain(const Fused& fused) {
  return fused.packed.empty() && !fused.has_row_sums() &&
         std::ranges::all_of(fused.paddings, &std::vector<Padding>::empty);
}

/// From the launch's result to its source, if all that it does is to reorder the rows of a buffer.
std::optional<Reordering> reordering_of(const Plan& plan, size_t number) {
  /// Shorter rows would waste parts of a memory sector, and odd ones could not be vectors.
  constexpr int64_t kFewestRowBytes = 32;
  constexpr int64_t kVectorBytes = 16;
  const Launch& launch = plan.program.launches[number];
  const auto* fused = plan.calls[number].op.as<Fused>();
  const auto is_whole = [&](const std::vector<Operand>& x) {
    return x.size() == 1 && fills(x[0], plan.program.buffers[x[0].buffer]);
  };
  if (!fused || fused->steps.size() != 1 || !is_plain(*fused) || !is_whole(launch.inputs) ||
      !is_whole(launch.outputs)) {
    return std::nullopt;
  }
  Reordering digits;
  for (const Loop& loop : loop_nest(plan.calls[number])) {
    digits.push_back({loop.size, loop.strides[1], loop.strides[0]});
  }
  const int64_t row_bytes = digits.back().size * size_of(launch.inputs[0].view.dtype);
  if (digits.back().new_stride != 1 || row_bytes < kFewestRowBytes || row_bytes % kVectorBytes != 0)
    return std::nullopt;
  return digits;
}

/// The sizes, outermost first, into which an axis is cut where a digit starts.
std::optional<Shape> pieces_of(int64_t size, int64_t stride, const Reordering& digits) {
  Shape pieces;
  for (const Digit& digit : digits) {
    if (digit.old_stride <= stride || digit.old_stride >= stride * size) continue;
    const int64_t inside = digit.old_stride / stride;
    if (digit.old_stride % stride != 0 || size % inside != 0) return std::nullopt;
    pieces.push_back(size / inside);
    size = inside;
  }
  pieces.push_back(size);
  return pieces;
}

/// The same elements in the other buffer. Nothing if an axis runs from one digit into the next.
std::optional<View> reordered(const View& view, const Reordering& digits) {
  View moved{view.dtype, view.shape, Shape(view.shape.size())};
  for (const Digit& digit : digits) {
    int64_t reach = view.offset / digit.old_stride % digit.size;
    moved.offset += reach * digit.new_stride;
    for (int64_t axis = 0; axis < view.rank(); ++axis) {
      const int64_t stride = view.strides[axis];
      if (stride < 0) return std::nullopt;
      const int64_t step = stride / digit.old_stride % digit.size;
      moved.strides[axis] += step * digit.new_stride;
      reach += step * (view.shape[axis] - 1);
    }
    if (reach >= digit.size) return std::nullopt;
  }
  return moved;
}

/// Splits the kernel's axes so that one of its operands can lie in the other buffer, and returns
/// its view there.
std::optional<View> split_axes_for(FusedLaunch& kernel, const Operand& operand,
                                   const Reordering& digits) {
  if (!is_plain(kernel.fused) || operand.view.shape != kernel.fused.shape) return std::nullopt;
  Shape shape;
  Axes reduced;
  for (int64_t axis = 0; axis < operand.view.rank(); ++axis) {
    const std::optional<Shape> pieces =
        pieces_of(operand.view.shape[axis], operand.view.strides[axis], digits);
    if (!pieces) return std::nullopt;
    for (const int64_t size : *pieces) {
      if (std::ranges::binary_search(kernel.fused.axes, axis)) reduced.push_back(std::ssize(shape));
      shape.push_back(size);
    }
  }
  for (std::vector<Operand>* operands : {&kernel.launch.inputs, &kernel.launch.outputs}) {
    for (auto& [buffer, view] : *operands) {
      const std::optional<View> split =
          view.reshaped(view.shape == kernel.fused.shape ? shape : reduced_shape(shape, reduced));
      if (!split) return std::nullopt;
      view = *split;
    }
  }
  kernel.fused.shape = shape;
  kernel.fused.axes = reduced;
  return reordered(operand.view, digits);
}

class Absorber {
 public:
  explicit Absorber(Plan& plan)
      : plan_(plan),
        launches_(plan.program.launches),
        readers_(plan.program.buffers.size()),
        writers_(plan.program.buffers.size()) {
    for (size_t i = 0; i < launches_.size(); ++i) list_operands(i, true);
  }

  void run() && {
    std::vector<bool> is_absorbed(launches_.size());
    for (size_t i = 0; i < launches_.size(); ++i) {
      const std::optional<Reordering> digits = reordering_of(plan_, i);
      if (!digits) continue;
      const int source = launches_[i].inputs[0].buffer;
      const int copy = launches_[i].outputs[0].buffer;
      // An op that works in place would change one of the two and not the other.
      if (writers_[copy].size() > 1 || writers_[source].upper_bound(i) != writers_[source].end())
        continue;
      std::optional<Kernels> kernels = reading_source(source, copy, *digits);
      if (!kernels) kernels = writing_copy(source, copy, inverse(*digits));
      if (!kernels) continue;
      is_absorbed[i] = true;
      list_operands(i, false);
      for (auto& [number, kernel] : *kernels) replace(number, std::move(kernel), launches_[i].info);
    }
    plan_.erase(is_absorbed);
  }

 private:
  /// New forms of launches, each with its number.
  using Kernels = std::vector<std::pair<size_t, FusedLaunch>>;

  void list_operands(size_t number, bool listed) {
    const auto list = [&](std::set<size_t>& users) {
      listed ? void(users.insert(number)) : void(users.erase(number));
    };
    for (const Operand& input : launches_[number].inputs) list(readers_[input.buffer]);
    for (const Operand& output : launches_[number].outputs) list(writers_[output.buffer]);
  }

  std::optional<Kernels> reading_source(int source, int copy, const Reordering& digits) const {
    Kernels kernels;
    for (const size_t number : readers_[copy]) {
      std::optional<FusedLaunch> kernel = FusedLaunch::of(plan_, number);
      if (!kernel) return std::nullopt;
      for (Operand& input : kernel->launch.inputs) {
        if (input.buffer != copy) continue;
        const std::optional<View> view = split_axes_for(*kernel, input, digits);
        if (!view) return std::nullopt;
        input = {source, *view};
      }
      kernels.emplace_back(number, *std::move(kernel));
    }
    return kernels;
  }

  std::optional<Kernels> writing_copy(int source, int copy, const Reordering& digits) const {
    if (writers_[source].size() != 1) return std::nullopt;
    const size_t number = *writers_[source].begin();
    std::optional<FusedLaunch> kernel = FusedLaunch::of(plan_, number);
    if (!kernel) return std::nullopt;
    std::vector<Operand>& outputs = kernel->launch.outputs;
    const auto output = std::ranges::find(outputs, source, &Operand::buffer);
    if (!fills(*output, plan_.program.buffers[source])) return std::nullopt;
    const std::optional<View> view = split_axes_for(*kernel, *output, digits);
    if (!view) return std::nullopt;
    if (readers_[source].size() == 1) {
      *output = {copy, *view};
    } else {
      kernel->fused.results.push_back(kernel->fused.results[output - outputs.begin()]);
      outputs.push_back({copy, *view});
    }
    return Kernels{{number, *std::move(kernel)}};
  }

  void replace(size_t number, FusedLaunch kernel, const LaunchInfo& copy) {
    LaunchInfo& info = kernel.launch.info;
    info.origin = info.origin.merged(copy.origin).in_phase(info.origin.phase());
    std::ranges::copy(choices_behind(copy), std::back_inserter(info.absorbed_choices));
    list_operands(number, false);
    kernel.put_in(plan_, number);
    list_operands(number, true);
  }

  Plan& plan_;
  const std::vector<Launch>& launches_;
  std::vector<std::set<size_t>> readers_;  ///< for each buffer, the numbers of launches
  std::vector<std::set<size_t>> writers_;
};

}  // namespace

void absorb_reorderings(Plan& plan) { Absorber(plan).run(); }

}  // namespace netlap
