#include "graph/tune/trial_run.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/base/text.h"
#include "runtime/measure/spot_check.h"
#include "runtime/tensor/random.h"

namespace netlap {
namespace {

/// A prime, so that an indexing fault cannot land on an equal value by some power of two.
constexpr int64_t kNoiseElements = 2'000'003;

/// Integers other than bytes are all zero, which is a valid index into anything.
Interval default_range(DType dtype) {
  if (is_float(dtype)) return {-1, 1};
  return {0, dtype == DType::U8 ? 256.0 : 1.0};
}

/// Integer outputs hold signs or positions, which rounding flips outright in a few places.
double share_that_differs(const std::vector<double>& actual, const std::vector<double>& expected) {
  return std::transform_reduce(actual.begin(), actual.end(), expected.begin(), 0.0, std::plus(),
                               std::not_equal_to()) /
         static_cast<double>(actual.size());
}

double float_error(std::vector<double> actual, std::vector<double> expected) {
  for (size_t i = 0; i < actual.size(); ++i) {
    // Random inputs can make the right result NaN, for example as a negative variance. A library's
    // ReLU turns that into zero, which is accepted too.
    if (std::isnan(expected[i])) {
      expected[i] = 0;
      if (std::isnan(actual[i])) actual[i] = 0;
    } else if (std::isinf(expected[i]) && actual[i] == expected[i]) {
      actual[i] = expected[i] = 0;
    }
  }
  const Shape shape = {std::ssize(actual)};
  const double error = relative_error(Tensor::of(shape, actual), Tensor::of(shape, expected));
  return std::isnan(error) ? HUGE_VAL : error;
}

}  // namespace

TrialRun::TrialRun(Program program, const std::map<size_t, Interval>& input_ranges, Device& device,
                   TrialScratch& scratch)
    : device_(device),
      scratch_(scratch),
      residents_(device),
      executable_(std::move(program), residents_, scratch.arena) {
  scratch.arena = executable_.arena();
  const std::vector<Port>& inputs = executable_.program().inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Operand& operand = inputs[i].operand;
    const Interval range =
        input_ranges.contains(i) ? input_ranges.at(i) : default_range(operand.view.dtype);
    // Each input starts elsewhere in the noise, so that swapping two is noticed.
    fill_with_noise(operand, range, 4099 * (i % 256));
  }
}

std::vector<Tensor> TrialRun::spot_check() {
  constexpr uint8_t kNanByte = 0xff;
  const std::vector<Port>& outputs = executable_.program().outputs;
  for (const Port& port : outputs) {
    device_.fill(executable_.address(port.operand), kNanByte,
                 SpotCheck::span_of(port.operand.view) * size_of(port.operand.view.dtype));
  }
  first_run_seconds_ = executable_.recording().time(1);
  std::vector<Tensor> samples;
  for (const Port& port : outputs) {
    const View& view = port.operand.view;
    const SpotCheck spots(SpotCheck::span_of(view));
    const int64_t size = size_of(view.dtype);
    const Tensor& runs =
        samples.emplace_back(TensorType{view.dtype, {SpotCheck::kRuns, spots.run}});
    for (int64_t i = 0; i < SpotCheck::kRuns; ++i) {
      device_.copy(runs.data() + i * spots.run * size,
                   executable_.address(port.operand) + spots.start(i) * size, spots.run * size);
    }
    device_.synchronize();
  }
  return samples;
}

double TrialRun::time(double best, int rounds) {
  constexpr double kRoundSeconds = 300e-6;
  constexpr double kLongestStallSeconds = 8e-3;
  // A short first run may be mostly the loading of its kernels, so that one is made again.
  double once =
      first_run_seconds_ > kLongSeconds ? first_run_seconds_ : executable_.recording().time(1);
  const auto is_far_behind = [&] { return once > 1.25 * best + 50e-6; };
  // One stall of this thread or of the card must not put a contender out.
  if (is_far_behind() && once < kLongestStallSeconds) {
    once = std::min(once, executable_.recording().time(1));
  }
  if (is_far_behind() || once > kLongSeconds) return once;

  // Launching a graph costs more than a short kernel takes, so one graph holds several repetitions.
  const int repeats = static_cast<int>(std::clamp(kRoundSeconds / once, 1.0, 16.0));
  std::vector<BoundLaunch> chain;
  for (int i = 0; i < repeats; ++i) {
    for (BoundLaunch launch : executable_.launches()) {
      launch.after.assign(chain.empty() ? 0 : 1, static_cast<int>(chain.size()) - 1);
      chain.push_back(std::move(launch));
    }
  }
  const std::unique_ptr<Recording> recording = device_.record(std::move(chain));
  double fastest = HUGE_VAL;
  const int steps = once > 2 * kRoundSeconds ? 1 : 2;
  for (int round = 0; round < rounds; ++round) fastest = std::min(fastest, recording->time(steps));
  return fastest / repeats;
}

std::string TrialRun::kernel_names() {
  // A library may launch the same kernels for each of a thousand groups.
  std::vector<std::string> names;
  for (const std::string& name : executable_.recording().kernel_names()) {
    if (std::ranges::find(names, name) == names.end()) names.push_back(name);
  }
  return join(names, " + ");
}

void TrialRun::fill_with_noise(const Operand& operand, Interval range, int64_t first_element) {
  const DType dtype = operand.view.dtype;
  const int64_t size = size_of(dtype);
  Memory& noise = scratch_.noise[{dtype, range.low, range.high}];
  if (!noise) {
    const Tensor values = random_uniform({dtype, {kNoiseElements}}, 1, range.low, range.high);
    noise = device_.allocate(values.bytes());
    device_.copy(noise.get(), values.data(), values.bytes());
  }
  std::byte* start = executable_.address({operand.buffer});
  const int64_t bytes = executable_.program().buffers[operand.buffer].bytes;
  int64_t filled = std::min(bytes, (kNoiseElements - first_element) * size);
  device_.copy(start, noise.get() + first_element * size, filled);
  for (; filled < bytes; filled *= 2) {
    device_.copy(start + filled, start, std::min(filled, bytes - filled));
  }
}

double spot_check_error(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  double worst = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const std::vector<double> found = actual[i].to_vector<double>();
    const std::vector<double> wanted = expected[i].to_vector<double>();
    worst = std::max(worst, is_float(actual[i].dtype()) ? float_error(found, wanted)
                                                        : share_that_differs(found, wanted));
  }
  return worst;
}

}  // namespace netlap
