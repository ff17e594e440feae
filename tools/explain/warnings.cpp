#include "tools/explain/warnings.h"

#include <cmath>

#include "runtime/base/text.h"

namespace netlap {
namespace {

/// Timers and launches alone make differences of this size.
constexpr double kNoiseSeconds = 3e-6;

/// Tracing costs a little for each op, and a GPU idles a little between kernels.
bool ops_miss_the_step(const ProfileRecord& record) {
  const double allowed =
      0.25 * record.step.median + kNoiseSeconds * static_cast<double>(record.ops.size() + 1);
  return !record.ops.empty() && std::abs(record.op_seconds() - record.step.median) > allowed;
}

}  // namespace

bool is_disturbed(const StepTime& step) {
  return step.min > 0 && step.median > 1.5 * step.min + kNoiseSeconds;
}

std::vector<std::string> warnings_of(const ProfileRecord& record) {
  std::vector<std::string> signs;
  if (record.device_was_shared) {
    signs.push_back(fmt::format("another process was using the {}",
                                record.device.kind == DeviceKind::Cuda ? "GPU" : "CPU"));
  }
  if (is_disturbed(record.step)) {
    signs.push_back(fmt::format("the median step takes {:.1f} times as long as the fastest",
                                record.step.median / record.step.min));
  }
  if (ops_miss_the_step(record)) {
    signs.push_back(fmt::format("the ops add up to {:.0f}% of the step",
                                100 * record.op_seconds() / record.step.median));
  }
  std::vector<std::string> warnings;
  if (!signs.empty()) {
    warnings.push_back(
        fmt::format("These timings cannot be trusted: {}. Profile again when the machine is quiet.",
                    join(signs, ", and ")));
  }
  if (record.random_inputs_set_work) {
    warnings.emplace_back(
        "The inputs are random, and their values decide how much work this model does. Give real "
        "ones with -i or --inputs.");
  }
  return warnings;
}

}  // namespace netlap
