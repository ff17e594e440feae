#pragma once

#include <string>
#include <vector>

#include "runtime/execute/executable.h"

namespace netlap {

struct TimingOptions {
  double warmup_seconds = 0.5;
  double duration_seconds = 1;  ///< and at least 10 steps
};

/// Seconds a step.
struct StepTime {
  double median = 0;
  double min = 0;
  double p95 = 0;
  std::vector<double> samples;  ///< in the order taken

  static StepTime of(std::vector<double> samples);
};

struct OpProfile {
  LaunchInfo info;
  std::vector<View> inputs;
  std::vector<View> outputs;
  int64_t workspace_bytes = 0;
  std::vector<std::string> kernels;
  /// The median over the traced steps. Time in which launches overlap is shared out among them.
  double seconds = 0;
};

struct Profile {
  DeviceInfo device;
  StepTime step;
  int64_t arena_bytes = 0;
  int64_t resident_bytes = 0;
  std::vector<OpProfile> ops;  ///< in program order; `Span::launch` indexes it
  std::string method;          ///< of the per-op times
  std::vector<Span> timeline;  ///< the traced step of median length
};

/// Times the untouched step, with whatever inputs were last set.
StepTime time_steps(Executable& executable, const TimingOptions& options);

/// Adds per-op times to a step time. Tracing slows the process for good, so take every step time
/// that will be reported before the first call.
Profile profile_ops(Executable& executable, StepTime step);

/// Each launch's seconds in one step. A moment in which n spans run counts 1/n to each.
std::vector<double> share_out(const std::vector<Span>& spans, size_t launches);

}  // namespace netlap
