#include "ops/launch/loop_nest.h"

#include <algorithm>

namespace netlap {
namespace {

bool is_padded(const Loop& loop) {
  return std::ranges::any_of(loop.paddings,
                             [](const auto& padding) { return padding.has_value(); });
}

bool continues(const Loop& outer, const Loop& inner) {
  const auto adjoin = [&](int64_t outside, int64_t inside) {
    return outside == inside * inner.size;
  };
  return outer.reduced == inner.reduced && !is_padded(outer) && !is_padded(inner) &&
         std::ranges::equal(outer.strides, inner.strides, adjoin);
}

Loop loop_over(const Call& call, const Fused& fused, int64_t axis) {
  Loop loop{fused.shape[axis], std::ranges::binary_search(fused.axes, axis)};
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const std::vector<Padding>& padding = fused.paddings[i];
    loop.strides.push_back(call.inputs[i].strides[axis]);
    loop.paddings.emplace_back();
    if (!padding.empty() && padding[axis].size != loop.size) loop.paddings.back() = padding[axis];
  }
  for (const View& output : call.outputs) loop.strides.push_back(output.strides[axis]);
  loop.paddings.resize(loop.strides.size());
  return loop;
}

/// With the views of packed operands counting bits.
Call unpacked(Call call, const Fused& fused) {
  for (const size_t i : fused.packed) {
    View& view = i < call.inputs.size() ? call.inputs[i] : call.outputs[i - call.inputs.size()];
    for (int64_t& stride : view.strides) stride *= 8;
    view.shape = fused.shape;
    view.strides[fused.packed_axis] = 1;
  }
  return call;
}

}  // namespace

std::vector<Loop> loop_nest(const Call& given) {
  const Fused& fused = *given.op.as<Fused>();
  const Call call = unpacked(given, fused);
  // Scattered writes cost more than scattered reads, so an output leads where one is full size.
  const auto full = std::ranges::find(call.outputs, fused.shape, &View::shape);
  Axes order = all_axes(std::ssize(fused.shape));
  if (full != call.outputs.end()) {
    order = full->order();
  } else if (!call.inputs.empty()) {
    order = dominant_order(call.inputs);
  }
  std::vector<Loop> loops;
  for (const int64_t axis : order) {
    if (fused.shape[axis] == 1) continue;
    Loop loop = loop_over(call, fused, axis);
    if (!loops.empty() && continues(loops.back(), loop)) {
      loop.size *= loops.back().size;
      loops.pop_back();
    }
    loops.push_back(std::move(loop));
  }
  if (loops.empty()) {
    const size_t operands = call.inputs.size() + call.outputs.size();
    loops.push_back({1, false, Shape(operands), std::vector<std::optional<Padding>>(operands)});
  }
  return loops;
}

}  // namespace netlap
