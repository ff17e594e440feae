// Pooling and its gradient straight from their definitions, for any type and strides.
#include "ops/cpu/offers.h"
#include "ops/primitives/pool.h"
#include "ops/primitives/reduce.h"

namespace netlap::cpu {
namespace {

/// Calls `visit(tap, offset in x)` for the taps of the window at `index` that are not padding.
template <class Visit>
void for_each_tap(const Pool& pool, const View& x, const Shape& index, Visit visit) {
  const Window& window = pool.window;
  Shape tap(pool.kernel.size());
  int64_t number = 0;
  do {
    int64_t offset = index[0] * x.strides[0] + index[1] * x.strides[1];
    bool inside = true;
    for (int64_t i = 0; i < window.rank(); ++i) {
      const int64_t position =
          index[i + 2] * window.strides[i] + tap[i] * window.dilations[i] - window.pad_before[i];
      inside &= position >= 0 && position < x.shape[i + 2];
      offset += position * x.strides[i + 2];
    }
    if (inside) visit(number, offset);
    ++number;
  } while (advance(tap, pool.kernel));
}

template <class T>
void forward(const Call& call, const Pool& pool, const KernelArgs& args) {
  using Wide = Widened<T>;
  const T* x = static_cast<const T*>(args.inputs[0]);
  const int64_t taps = element_count(pool.kernel);
  const Wide lowest = identity_of(Fn::Max, dtype_of<T>()).template values<T>()[0];
  for_each_index(call.outputs[0].shape, taps, [&](const Shape& index) {
    double sum = 0;
    Wide best = lowest;
    int64_t best_tap = -1;
    for_each_tap(pool, call.inputs[0], index, [&](int64_t tap, int64_t offset) {
      const Wide value = x[offset];
      sum += static_cast<double>(value);
      // NOLINTNEXTLINE(misc-redundant-expression): `best != best` finds a NaN in every type
      if (best_tap >= 0 && (value <= best || best != best)) return;
      best = value;
      best_tap = tap;
    });
    if (pool.kind == Pool::Kind::Average) best = static_cast<Wide>(sum / static_cast<double>(taps));
    static_cast<T*>(args.outputs[0])[call.outputs[0].distance(index)] = static_cast<T>(best);
    if (!pool.with_taps) return;
    const int64_t at = call.outputs[1].distance(index);
    best_tap = std::max<int64_t>(best_tap, 0);
    if (call.outputs[1].dtype == DType::U8) {
      static_cast<uint8_t*>(args.outputs[1])[at] = static_cast<uint8_t>(best_tap);
    } else {
      static_cast<int32_t*>(args.outputs[1])[at] = static_cast<int32_t>(best_tap);
    }
  });
}

template <class T>
void backward(const Call& call, const Pool& pool, const KernelArgs& args) {
  const View& dy = call.inputs[0];
  const View& dx = call.outputs[0];
  const bool is_max = pool.kind == Pool::Kind::Max;
  const double share = is_max ? 1 : 1 / static_cast<double>(element_count(pool.kernel));
  const auto winner = [&](const Shape& index) -> int64_t {
    const int64_t at = call.inputs[1].distance(index);
    if (call.inputs[1].dtype == DType::U8) return static_cast<const uint8_t*>(args.inputs[1])[at];
    return static_cast<const int32_t*>(args.inputs[1])[at];
  };
  Shape planes(dx.rank(), 1);
  std::copy_n(dx.shape.begin(), 2, planes.begin());
  const View plane = View::row_major({dx.dtype, reduced_shape(dx.shape, {0, 1})});
  const Shape windows = reduced_shape(dy.shape, {0, 1});
  for_each_index(planes, plane.count(), [&](const Shape& first) {
    std::vector<double> sums(plane.count());
    Shape position(dx.rank());
    Shape index;
    const auto in_this_plane = [&]() -> const Shape& {
      index = position;
      std::copy_n(first.begin(), 2, index.begin());
      return index;
    };
    do {
      const Widened<T> gradient =
          static_cast<const T*>(args.inputs[0])[dy.distance(in_this_plane())];
      const int64_t chosen = is_max ? winner(index) : -1;
      for_each_tap(pool, plane, position, [&](int64_t tap, int64_t offset) {
        if (!is_max || tap == chosen) sums[offset] += gradient * share;
      });
    } while (advance(position, windows));
    for (const double sum : sums) {
      static_cast<T*>(args.outputs[0])[dx.distance(in_this_plane())] =
          static_cast<T>(static_cast<Widened<T>>(sum));
      advance(position, plane.shape);
    }
  });
}

}  // namespace

void offer_plain_pool(const Call& call, std::vector<Engine>& engines) {
  if (!call.op.as<Pool>() && !call.op.as<PoolGrad>()) return;
  engines.push_back(plain_engine([call](const KernelArgs& args) {
    dispatch(call.outputs[0].dtype, [&]<class T>(T) {
      if (const auto* pool = call.op.as<Pool>()) {
        forward<T>(call, *pool, args);
      } else if constexpr (!std::is_integral_v<T>) {
        backward<T>(call, call.op.as<PoolGrad>()->pool, args);
      }
    });
  }));
}

}  // namespace netlap::cpu
