// Pooling and its gradient, with the channels in the innermost loop. Any strides work, and
// channels-last ones are vectorised.
#include <array>
#include <cmath>
#include <limits>

#include "ops/cpu/matrix.h"
#include "ops/cpu/offers.h"
#include "ops/cpu/widening.h"
#include "ops/primitives/pool.h"
#include "runtime/base/thread_pool.h"

namespace netlap::cpu {
namespace {

constexpr int64_t kChannels = 64;

struct Tap {
  int32_t number = 0;
  int64_t offset = 0;  ///< in x, within a sample and channel
};

/// Goes through the windows of one sample, and lists the taps of each that are not padding.
class Windows {
 public:
  Windows(const Pool& pool, const View& x, const View& y, int64_t first)
      : pool_(pool), x_(x), bounds_(reduced_shape(y.shape, {0, 1})), index_(bounds_.size()) {
    for (int64_t i = y.rank() - 1; i >= 2; first /= bounds_[i--]) index_[i] = first % bounds_[i];
  }

  /// After the last comes the first again.
  void next() { advance(index_, bounds_); }
  int64_t offset_in(const View& y) const { return y.distance(index_); }

  const std::vector<Tap>& taps() {
    taps_.clear();
    list(0, {});
    return taps_;
  }

 private:
  void list(int64_t axis, Tap outer) {
    const Window& window = pool_.window;
    const int64_t start = index_[axis + 2] * window.strides[axis] - window.pad_before[axis];
    const int64_t step = window.dilations[axis];
    int64_t i = start < 0 ? ceil_div(-start, step) : 0;
    for (; i < pool_.kernel[axis] && start + i * step < x_.shape[axis + 2]; ++i) {
      const Tap tap{static_cast<int32_t>(outer.number * pool_.kernel[axis] + i),
                    outer.offset + (start + i * step) * x_.strides[axis + 2]};
      if (axis + 1 == window.rank()) {
        taps_.push_back(tap);
      } else {
        list(axis + 1, tap);
      }
    }
  }

  const Pool& pool_;
  const View& x_;
  Shape bounds_;
  Shape index_;
  std::vector<Tap> taps_;
};

/// A few channels of one position.
template <class T>
struct Channels {
  T* first;
  int64_t stride;

  Channels(void* memory, const View& view, int64_t sample, int64_t channel, int64_t offset = 0)
      : first(static_cast<T*>(memory) + sample * view.strides[0] + channel * view.strides[1] +
              offset),
        stride(view.strides[1]) {}

  T& operator()(int64_t i, int64_t offset = 0) const { return first[offset + i * stride]; }
};

template <class T>
void average(Channels<T> x, const std::vector<Tap>& taps, int64_t count, T size, Channels<T> y) {
  std::array<double, kChannels> sums{};
  for (const Tap tap : taps) {
    for (int64_t i = 0; i < count; ++i) sums[i] += x(i, tap.offset);
  }
  for (int64_t i = 0; i < count; ++i) y(i) = static_cast<T>(sums[i]) / size;
}

/// The first NaN wins, or else the first of the largest.
template <class T, bool WithTaps>
void maximum(Channels<T> x, const std::vector<Tap>& taps, int64_t count, Channels<T> y,
             const Channels<uint8_t>* winners) {
  std::array<T, kChannels> best;
  std::array<int32_t, kChannels> numbers;
  using Limits = std::numeric_limits<T>;
  best.fill(Limits::has_infinity ? -Limits::infinity() : Limits::lowest());
  if (WithTaps) numbers.fill(taps.empty() ? 0 : taps[0].number);
  for (const Tap tap : taps) {
    for (int64_t i = 0; i < count; ++i) {
      const T value = x(i, tap.offset);
      const bool wins = !(value <= best[i]) & !std::isnan(best[i]);
      best[i] = wins ? value : best[i];
      if (WithTaps) numbers[i] = wins ? tap.number : numbers[i];
    }
  }
  for (int64_t i = 0; i < count; ++i) y(i) = best[i];
  for (int64_t i = 0; WithTaps && i < count; ++i) (*winners)(i) = static_cast<uint8_t>(numbers[i]);
}

template <class T>
void forward(const Call& call, const Pool& pool, const KernelArgs& args) {
  const View& x = call.inputs[0];
  const View& y = call.outputs[0];
  const int64_t channels = y.shape[1];
  const int64_t positions = element_count(spatial(y.shape));
  const int64_t size = element_count(pool.kernel);
  const int64_t grain = ceil_div(32768, size * channels);
  parallel_for(y.shape[0] * positions, grain, [&](int64_t begin, int64_t end) {
    Windows windows(pool, x, y, begin % positions);
    for (int64_t i = begin; i < end; ++i, windows.next()) {
      const std::vector<Tap>& taps = windows.taps();
      for (int64_t channel = 0; channel < channels; channel += kChannels) {
        const int64_t count = std::min(kChannels, channels - channel);
        const Channels<T> from(args.inputs[0], x, i / positions, channel);
        const Channels<T> to(args.outputs[0], y, i / positions, channel, windows.offset_in(y));
        if (pool.kind == Pool::Kind::Average) {
          average(from, taps, count, static_cast<T>(size), to);
        } else if (pool.with_taps) {
          const Channels<uint8_t> winners(args.outputs[1], call.outputs[1], i / positions, channel,
                                          windows.offset_in(call.outputs[1]));
          maximum<T, true>(from, taps, count, to, &winners);
        } else {
          maximum<T, false>(from, taps, count, to, nullptr);
        }
      }
    }
  });
}

/// Adds the gradients of all windows of one sample, for a few channels, to dx.
template <class T>
void spread(const Call& call, const Pool& pool, const KernelArgs& args, int64_t sample,
            Range channels) {
  const View& dy = call.inputs[0];
  const Channels<T> to(args.outputs[0], call.outputs[0], sample, channels.first);
  const auto size = static_cast<T>(element_count(pool.kernel));
  Windows windows(pool, call.outputs[0], dy, 0);
  for (int64_t left = element_count(spatial(dy.shape)); left > 0; --left, windows.next()) {
    const Channels<T> from(args.inputs[0], dy, sample, channels.first, windows.offset_in(dy));
    if (pool.kind == Pool::Kind::Average) {
      for (const Tap tap : windows.taps()) {
        for (int64_t i = 0; i < channels.count; ++i) to(i, tap.offset) += from(i) / size;
      }
      continue;
    }
    const Channels<uint8_t> winners(args.inputs[1], call.inputs[1], sample, channels.first,
                                    windows.offset_in(call.inputs[1]));
    for (const Tap tap : windows.taps()) {
      for (int64_t i = 0; i < channels.count; ++i) {
        const T gradient = from(i);
        to(i, tap.offset) += winners(i) == tap.number ? gradient : T(0);
      }
    }
  }
}

template <class T>
void backward(const Call& call, const Pool& pool, const KernelArgs& args) {
  const View& dx = call.outputs[0];
  std::fill_n(static_cast<T*>(args.outputs[0]), dx.count(), T(0));
  const Range channels{0, dx.shape[1]};
  const int64_t across = ceil_div(channels.count, kChannels);
  parallel_for(dx.shape[0] * across, 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      spread<T>(call, pool, args, i / across, channels.part(i % across * kChannels, kChannels));
    }
  });
}

template <class T>
std::shared_ptr<Kernel> pool_kernel(const Call& call) {
  return function_kernel([call](const KernelArgs& args) {
    if (const auto* pool = call.op.as<Pool>()) {
      forward<T>(call, *pool, args);
    } else if constexpr (std::is_floating_point_v<T>) {
      backward<T>(call, call.op.as<PoolGrad>()->pool, args);
    }
  });
}

}  // namespace

void offer_fast_pool(const Call& call, std::vector<Engine>& engines) {
  const auto* gradient = call.op.as<PoolGrad>();
  const Pool* pool = gradient ? &gradient->pool : call.op.as<Pool>();
  if (!pool || !call.outputs[0].is_dense()) return;
  const DType dtype = call.outputs[0].dtype;
  if (!is_float(dtype) && dtype != DType::U8 && dtype != DType::I8) return;
  // Taps are kept in one byte here.
  const bool has_taps = call.inputs.size() + call.outputs.size() > 2;
  if (element_count(pool->kernel) > (has_taps ? 256 : INT32_MAX)) return;
  auto make = dtype == DType::F64 ? pool_kernel<double> : pool_kernel<float>;
  if (!is_float(dtype)) make = is_signed(dtype) ? pool_kernel<int8_t> : pool_kernel<uint8_t>;
  engines.push_back({"by-channel", [call, make] { return widening(call, make); }});
}

}  // namespace netlap::cpu
