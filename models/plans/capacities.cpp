#include "models/plans/capacities.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "runtime/base/error.h"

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
constexpr size_t kFinest = kSeries.size() - 1;

/// A cache is about to grow, and the mask beside it is one longer already.
int64_t needed(const onnx::Extents& extents, int64_t size) {
  return extents.appends ? size + 1 : size;
}

// A CPU's rates only weigh arithmetic against reading weights, so rough ones will do.
constexpr double kCpuFlops = 100e9;
constexpr double kCpuBytesPerSecond = 10e9;
/// What a product with the launches around it, and a whole step, cost at any size.
constexpr double kProductSeconds = 4e-6;
constexpr double kStepSeconds = 20e-6;

}  // namespace

Capacities::Capacities(const Target& target, Precision precision)
    : last_{kFinest, kFinest},
      flops_(kCpuFlops),
      bytes_per_second_(kCpuBytesPerSecond),
      // A plan costs a CPU a few steps' time, and a GPU hundreds.
      most_slowdown_(target.is_gpu ? 3 : 1.4),
      is_gpu_(target.is_gpu) {
  const bool is_narrow = precision == Precision::Fp16 || precision == Precision::Bf16;
  const double flops = is_narrow ? target.rates.fp16_flops : target.rates.fp32_flops;
  if (flops <= 0 || target.rates.bytes_per_second <= 0) return;
  flops_ = flops;
  bytes_per_second_ = target.rates.bytes_per_second * (is_narrow ? 2 : 1);
}

double Capacities::seconds(const onnx::Extents& extents, const Shape& symbols,
                           const Shape* capacities) const {
  double total = kStepSeconds;
  for (const onnx::Work& work : extents.work) {
    const auto share = [&](const Shape& sizes) {
      return static_cast<double>(work.size.at(sizes)) / static_cast<double>(work.capacity);
    };
    total += (capacities ? share(*capacities) : 1) *
                 (work.flops / flops_ + work.bytes / bytes_per_second_) +
             static_cast<double>(work.products) * kProductSeconds;
    if (work.unpadded_flops > 0) total += share(symbols) * work.unpadded_flops / flops_;
  }
  return total;
}

double Capacities::seconds(const onnx::Extents& extents, const Shape& symbols) const {
  return seconds(extents, symbols, &symbols);
}

double Capacities::padded_seconds(const onnx::Extents& extents, const Shape& symbols) const {
  return seconds(extents, symbols, nullptr);
}

bool Capacities::is_worth_padding(const onnx::Extents& extents, const Shape& symbols) const {
  return padded_seconds(extents, symbols) <= most_slowdown_ * seconds(extents, symbols) ||
         is_tightest(extents, symbols);
}

bool Capacities::is_tightest(const onnx::Extents& extents, const Shape& symbols) {
  for (const onnx::Extents::Input& input : extents.inputs) {
    for (const auto& [capacity, symbol] : input.axes) {
      if (symbol >= 0 && capacity > kSeries.back().capacity(needed(extents, symbols[symbol]))) {
        return false;
      }
    }
  }
  size_t symbol = extents.input_symbols;
  return std::ranges::all_of(extents.measured, [&](const onnx::Extents::Measured& size) {
    const int64_t value = std::max<int64_t>(symbols[symbol++], 2);
    return size.is_bounded || size.capacity <= kSeries.back().capacity(value);
  });
}

int64_t Capacities::generous_capacity(const onnx::Extents& extents, const Shape& symbols) const {
  /// Far less than the start of a process, and enough for 32 s of wav2vec2-base on an H100.
  constexpr double kSeconds = 5e-3;
  /// The estimate overlooks some costs, such as the launches of a recurrent layer.
  constexpr int64_t kMostGrowth = 64;
  constexpr int64_t kLargest = 1 << 19;
  if (!is_generous_ || symbols.size() != 1 || extents.input_symbols != 1) return 0;
  for (int64_t capacity = kLargest; capacity > symbols[0]; capacity /= 2) {
    if (capacity <= kMostGrowth * symbols[0] && seconds(extents, {capacity}) <= kSeconds) {
      return capacity;
    }
  }
  return 0;
}

Capacities::Choice Capacities::choose(const onnx::Extents& extents, const Shape& symbols) const {
  const double unpadded = seconds(extents, symbols);
  Shape capacities = symbols;
  const auto coarsest = [&](size_t begin, size_t end, double slowdown) {
    for (size_t series = 0;; ++series) {
      for (size_t i = begin; i < end; ++i) {
        if (i < extents.input_symbols) {
          capacities[i] = kSeries[series].capacity(needed(extents, symbols[i]));
        } else if (symbols[i] > 1 && !extents.measured[i - extents.input_symbols].is_bounded) {
          capacities[i] = kSeries[series].capacity(symbols[i]);
        }
      }
      if (series == kFinest || seconds(extents, symbols, &capacities) <= slowdown * unpadded)
        return series;
    }
  };
  if (!extents.may_overflow()) {
    return {coarsest(0, extents.input_symbols, most_slowdown_), kFinest, extents.appends,
            generous_capacity(extents, symbols)};
  }
  const size_t inputs = coarsest(0, extents.input_symbols, std::sqrt(most_slowdown_));
  return {inputs, coarsest(extents.input_symbols, symbols.size(), most_slowdown_), extents.appends};
}

int64_t Capacities::Choice::input_capacity(int64_t size) const {
  return std::max(least, kSeries[inputs].capacity(has_headroom ? size + 1 : size));
}

int64_t Capacities::Choice::measured_capacity(int64_t size) const {
  return kSeries[measured].capacity(size);
}

Capacities::Choice Capacities::predict(const onnx::TraceRequest& request) const {
  if (last_symbols_.empty()) return last_;
  Shape symbols = last_symbols_;
  for (const onnx::Extents::Input& input : last_extents_.inputs) {
    for (int64_t i = 0; i < std::ssize(input.axes); ++i) {
      const int symbol = input.axes[i].symbol;
      if (request.free_axes.contains({input.name, i}) != (symbol >= 0)) return last_;
      if (symbol >= 0) symbols[symbol] = request.inputs.at(input.name).shape()[i];
    }
  }
  size_t symbol = last_extents_.input_symbols;
  for (const onnx::Extents::Measured& size : last_extents_.measured) {
    const auto known = request.known.find(size.name);
    if (known != request.known.end()) symbols[symbol] = known->second;
    ++symbol;
  }
  try {
    return choose(last_extents_, symbols);
  } catch (const InputError&) {
    return last_;  // these sizes break that trace's guards, and its formulas divide by zero
  }
}

Capacities::Traced Capacities::trace(const Network& network, onnx::TraceRequest request,
                                     bool measures) {
  request.skips_zero_rows = !is_gpu_;
  const std::function<int64_t(int64_t)> given = request.capacity;
  const auto input_capacity = [&](const Choice& choice, int64_t size) {
    const int64_t capacity = given ? given(size) : 0;
    return capacity > 0 ? capacity : choice.input_capacity(size);
  };
  const auto trace_with = [&](const Choice& choice) {
    request.capacity = [&](int64_t size) { return input_capacity(choice, size); };
    if (measures) {
      request.measured_capacity = [&](int64_t size) { return choice.measured_capacity(size); };
    }
    return onnx::trace_padded(network, request);
  };
  // Any trace gives the estimate, and a good guess spares a second one.
  const Choice guess = predict(request);
  Traced first = trace_with(guess);
  const auto* traced = std::get_if<onnx::PaddedTrace>(&first);
  if (traced == nullptr) return first;
  const onnx::Extents& extents = last_extents_ = traced->extents;
  last_symbols_ = traced->symbols;
  last_ = choose(extents, last_symbols_);
  bool is_as_chosen = true;
  for (size_t i = 0; i < last_symbols_.size(); ++i) {
    const int64_t size = last_symbols_[i];
    if (i < extents.input_symbols) {
      is_as_chosen &= input_capacity(guess, size) == input_capacity(last_, size);
    } else if (size > 1 && !extents.measured[i - extents.input_symbols].is_bounded) {
      is_as_chosen &= guess.measured_capacity(size) == last_.measured_capacity(size);
    }
  }
  if (is_as_chosen) return first;
  if (!request.guessed) extents.verify(last_symbols_, request.known);
  Traced second = trace_with(last_);
  return std::holds_alternative<onnx::PaddedTrace>(second) ? std::move(second) : std::move(first);
}

}  // namespace netlap
