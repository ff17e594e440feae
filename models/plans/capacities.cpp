#include "models/plans/capacities.h"

#include <algorithm>
#include <array>
#include <bit>

namespace netlap {
namespace {

/// A geometric series of capacities.
struct Series {
  int64_t least = 1;
  int64_t steps = 1;  ///< for each doubling

  int64_t capacity(int64_t size) const {
    const auto below = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size)));
    return std::max(least, round_up(size, std::max<int64_t>(below / steps, 1)));
  }
};

/// The coarsest first.
constexpr std::array<Series, 8> kSeries = {
    {{256, 1}, {128, 1}, {64, 1}, {32, 1}, {16, 1}, {1, 1}, {1, 2}, {1, 4}}};

/// A cache is about to grow, and the mask beside it is one longer already.
int64_t needed(const onnx::Extents& extents, int64_t size) {
  return extents.appends ? size + 1 : size;
}

// A CPU's rates only weigh arithmetic against reading weights, so rough ones will do.
constexpr double kCpuFlops = 100e9;
constexpr double kCpuBytesPerSecond = 10e9;
constexpr double kStepSeconds = 20e-6;

}  // namespace

Capacities::Capacities(const Target& target, Precision precision)
    : flops_(kCpuFlops),
      bytes_per_second_(kCpuBytesPerSecond),
      product_seconds_(4e-6),
      // A plan costs a CPU a few steps' time, and a GPU hundreds.
      most_slowdown_(target.is_gpu ? 3 : 1.4) {
  const bool is_narrow = precision == Precision::Fp16 || precision == Precision::Bf16;
  const double flops = is_narrow ? target.rates.fp16_flops : target.rates.fp32_flops;
  if (flops <= 0 || target.rates.bytes_per_second <= 0) return;
  flops_ = flops;
  bytes_per_second_ = target.rates.bytes_per_second * (is_narrow ? 2 : 1);
}

double Capacities::seconds(const onnx::Work& work, double share) const {
  return share * (work.flops / flops_ + work.bytes / bytes_per_second_) +
         static_cast<double>(work.products) * product_seconds_;
}

double Capacities::seconds(const onnx::Extents& extents, const Shape& symbols) const {
  double total = kStepSeconds;
  for (const onnx::Work& work : extents.work) {
    total += seconds(
        work, static_cast<double>(work.size.at(symbols)) / static_cast<double>(work.capacity));
  }
  return total;
}

double Capacities::least_seconds(const onnx::Extents& extents, const Shape& symbols) const {
  double padded = kStepSeconds;
  for (const onnx::Work& work : extents.work) padded += seconds(work, 1);
  return std::min(padded / most_slowdown_, seconds(extents, symbols));
}

bool Capacities::is_tightest(const onnx::Extents& extents, const Shape& symbols) {
  return std::ranges::all_of(extents.inputs, [&](const onnx::Extents::Input& input) {
    return std::ranges::all_of(input.axes, [&](const onnx::Extents::Axis& axis) {
      return axis.symbol < 0 ||
             axis.size <= kSeries.back().capacity(needed(extents, symbols[axis.symbol]));
    });
  });
}

std::variant<onnx::PaddedTrace, onnx::Refusal> Capacities::trace(const Network& network,
                                                                 onnx::TraceRequest request) const {
  request.capacity = [](int64_t size) { return kSeries.back().capacity(size); };
  auto tightest = onnx::trace_padded(network, request);
  const auto* traced = std::get_if<onnx::PaddedTrace>(&tightest);
  if (traced == nullptr) return tightest;
  const onnx::Extents& extents = traced->extents;
  const Shape& symbols = traced->symbols;
  const auto capacities_in = [&](const Series& series) {
    Shape capacities;
    for (const int64_t size : symbols) capacities.push_back(series.capacity(needed(extents, size)));
    return capacities;
  };
  const double limit = most_slowdown_ * seconds(extents, symbols);
  const Series series = *std::find_if(kSeries.begin(), kSeries.end() - 1, [&](const Series& next) {
    return seconds(extents, capacities_in(next)) <= limit;
  });
  const auto is_traced = [&](int64_t size) {
    return series.capacity(needed(extents, size)) == request.capacity(size);
  };
  if (std::ranges::all_of(symbols, is_traced)) return tightest;
  request.capacity = [&](int64_t size) { return series.capacity(needed(extents, size)); };
  auto chosen = onnx::trace_padded(network, request);
  return std::holds_alternative<onnx::PaddedTrace>(chosen) ? std::move(chosen)
                                                           : std::move(tightest);
}

}  // namespace netlap
