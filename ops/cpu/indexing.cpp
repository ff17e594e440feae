// The ops that walk one axis: Gather, Scatter, Scan and ArgSort.
#include <algorithm>

#include "ops/cpu/offers.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/reduce.h"
#include "runtime/tensor/scalar_math.h"

namespace netlap::cpu {
namespace {

/// An operand's elements along one axis.
template <class T>
struct Line {
  Line(void* memory, const View& view, const Shape& index, int64_t axis)
      : first(static_cast<T*>(memory) + view.distance(index)),
        stride(view.strides[axis]),
        size(view.shape[axis]) {}

  T& operator[](int64_t i) const { return first[i * stride]; }

  T* first;
  int64_t stride;
  int64_t size;
};

int64_t checked(int64_t index, int64_t size, const KernelArgs& args) {
  if (index >= -size && index < size) return index < 0 ? index + size : index;
  *args.fault = Fault::IndexOutOfRange;
  return 0;
}

template <class T>
T combined(Fn combine, T a, T b) {
  if (combine == Fn::Min) return scalar::min(a, b);
  if (combine == Fn::Max) return scalar::max(a, b);
  return combine == Fn::Mul ? scalar::mul(a, b) : scalar::add(a, b);
}

template <class T>
void gather(const Call& call, int64_t axis, const KernelArgs& args) {
  const View& data = call.inputs[0];
  const int64_t last = data.rank() - 1;
  const Shape& shape = call.outputs[0].shape;
  for_each_index(reduced_shape(shape, {last}), shape[last], [&](const Shape& index) {
    const Line<int64_t> indices(args.inputs[1], call.inputs[1], index, last);
    const Line<T> result(args.outputs[0], call.outputs[0], index, last);
    const int64_t stride = data.strides[axis];
    const T* row = static_cast<T*>(args.inputs[0]) + data.distance(index) - index[axis] * stride;
    const int64_t step = axis == last ? 0 : data.strides[last];
    if (indices.stride == 0 && step == 1 && result.stride == 1) {
      std::copy_n(row + checked(indices[0], data.shape[axis], args) * stride, result.size,
                  result.first);
      return;
    }
    for (int64_t i = 0; i < result.size; ++i) {
      result[i] = row[i * step + checked(indices[i], data.shape[axis], args) * stride];
    }
  });
}

template <class T>
void scatter_line(const Call& call, const Scatter& op, const KernelArgs& args, const Shape& index) {
  const Line<int64_t> indices(args.inputs[1], call.inputs[1], index, op.axis);
  const Line<T> updates(args.inputs[2], call.inputs[2], index, op.axis);
  const Line<T> result(args.outputs[0], call.outputs[0], index, op.axis);
  for (int64_t i = 0; i < indices.size; ++i) {
    T& target = result[checked(indices[i], result.size, args)];
    target = op.combine ? T(combined<Widened<T>>(*op.combine, target, updates[i])) : updates[i];
  }
}

template <class T>
void scan_line(const Call& call, const Scan& op, const KernelArgs& args, const Shape& index) {
  using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
  const Line<T> values(args.inputs[0], call.inputs[0], index, op.axis);
  const Line<T> result(args.outputs[0], call.outputs[0], index, op.axis);
  Total total = op.combine == Fn::Mul ? 1 : 0;
  for (int64_t i = 0; i < values.size; ++i) {
    total = combined<Total>(op.combine, total, static_cast<Widened<T>>(values[i]));
    result[i] = static_cast<T>(static_cast<Widened<T>>(total));
  }
}

/// Every value of every type fits a long double, so one sort serves them all.
void sort_line(const Call& call, const ArgSort& op, const KernelArgs& args, const Shape& index) {
  const Line<int64_t> result(args.outputs[0], call.outputs[0], index, op.axis);
  std::vector<long double> keys(result.size);
  dispatch(call.inputs[0].dtype, [&]<class T>(T) {
    const Line<T> values(args.inputs[0], call.inputs[0], index, op.axis);
    for (int64_t i = 0; i < values.size; ++i) keys[i] = static_cast<Widened<T>>(values[i]);
  });
  Axes order = all_axes(result.size);
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
    if (op.descending) std::swap(a, b);
    return keys[a] < keys[b] || (std::isnan(keys[b]) && !std::isnan(keys[a]));
  });
  for (int64_t i = 0; i < result.size; ++i) result[i] = order[i];
}

void for_each_line(const Call& call, int64_t axis, const std::function<void(const Shape&)>& visit) {
  const Shape& shape = call.outputs[0].shape;
  for_each_index(reduced_shape(shape, {axis}), shape[axis], visit);
}

void run(const Call& call, const KernelArgs& args) {
  if (const auto* sort = call.op.as<ArgSort>()) {
    for_each_line(call, sort->axis, [&](const Shape& at) { sort_line(call, *sort, args, at); });
    return;
  }
  dispatch(call.outputs[0].dtype, [&]<class T>(T) {
    if (const auto* scan = call.op.as<Scan>()) {
      for_each_line(call, scan->axis,
                    [&](const Shape& at) { scan_line<T>(call, *scan, args, at); });
    } else if (const auto* op = call.op.as<Scatter>()) {
      for_each_line(call, op->axis, [&](const Shape& at) { scatter_line<T>(call, *op, args, at); });
    } else {
      gather<T>(call, call.op.as<Gather>()->axis, args);
    }
  });
}

}  // namespace

void offer_indexing(const Call& call, std::vector<Engine>& engines) {
  const Op& op = call.op;
  if (!op.as<Gather>() && !op.as<Scatter>() && !op.as<Scan>() && !op.as<ArgSort>()) return;
  engines.push_back(plain_engine([call](const KernelArgs& args) { run(call, args); }));
}

}  // namespace netlap::cpu
