#include "runtime/measure/profile.h"

#include <algorithm>
#include <cmath>

#include "runtime/base/stopwatch.h"
#include "runtime/measure/device_turn.h"

namespace netlap {
namespace {

double quantile(std::vector<double> values, double fraction) {
  if (values.empty()) return 0;
  std::ranges::sort(values);
  const double position = fraction * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   position - static_cast<double>(below));
}

int steps_in(double seconds, double step, int least, int most) {
  return static_cast<int>(std::clamp<double>(seconds / std::max(step, 1e-9), least, most));
}

double length_of(const std::vector<Span>& spans) {
  return spans.empty() ? 0 : std::ranges::max(spans, {}, &Span::end).end;
}

OpProfile describe(const Program& program, const Launch& launch) {
  OpProfile op{launch.info};
  for (const Operand& operand : launch.inputs) op.inputs.push_back(operand.view);
  for (const Operand& operand : launch.outputs) op.outputs.push_back(operand.view);
  if (launch.workspace >= 0) op.workspace_bytes = program.buffers[launch.workspace].bytes;
  return op;
}

}  // namespace

StepTime StepTime::of(std::vector<double> samples) {
  return {quantile(samples, 0.5), quantile(samples, 0), quantile(samples, 0.95),
          std::move(samples)};
}

StepTime time_steps(Executable& executable, const TimingOptions& options) {
  const DeviceTurn turn;
  Recording& recording = executable.recording();
  const Stopwatch warming;
  double step = recording.time(1);
  executable.finish();
  while (warming.seconds() < options.warmup_seconds) step = recording.time(1);
  // Short steps are timed a few together, so that the timer's own cost stays out of the result.
  const int together = steps_in(2e-3, step, 1, 5);
  std::vector<double> samples;
  for (const Stopwatch watch; watch.seconds() < options.duration_seconds || samples.size() < 10;) {
    samples.push_back(recording.time(together));
  }
  return StepTime::of(std::move(samples));
}

std::vector<double> share_out(const std::vector<Span>& spans, size_t launches) {
  struct Edge {
    double time;
    int launch;
    int change;
  };
  std::vector<Edge> edges;
  for (const Span& span : spans) {
    edges.push_back({span.start, span.launch, 1});
    edges.push_back({span.end, span.launch, -1});
  }
  std::ranges::stable_sort(edges, {}, &Edge::time);
  std::vector<double> seconds(launches);
  double credit = 0;  // what a span that had run from the start would have been given by now
  double now = 0;
  int running = 0;
  for (const Edge& edge : edges) {
    if (running > 0) credit += (edge.time - now) / running;
    now = edge.time;
    running += edge.change;
    seconds[edge.launch] -= edge.change * credit;
  }
  return seconds;
}

Profile profile_ops(Executable& executable, StepTime step) {
  const DeviceTurn turn;
  const Program& program = executable.program();
  Timeline timeline = executable.recording().trace(steps_in(0.3, step.median, 3, 21));
  Profile profile{.device = executable.device().info(),
                  .step = std::move(step),
                  .arena_bytes = program.arena_bytes,
                  .resident_bytes = program.resident_bytes(),
                  .method = timeline.method};
  std::vector<std::vector<double>> samples(program.launches.size());
  for (const std::vector<Span>& spans : timeline.steps) {
    const std::vector<double> seconds = share_out(spans, samples.size());
    for (size_t i = 0; i < samples.size(); ++i) samples[i].push_back(seconds[i]);
  }
  for (size_t i = 0; i < samples.size(); ++i) {
    profile.ops.push_back(describe(program, program.launches[i]));
    profile.ops.back().seconds = quantile(samples[i], 0.5);
  }
  std::ranges::sort(timeline.steps, {}, length_of);
  profile.timeline = std::move(timeline.steps.at(timeline.steps.size() / 2));
  for (const Span& span : profile.timeline) {
    if (!span.kernel.empty()) profile.ops[span.launch].kernels.push_back(span.kernel);
  }
  return profile;
}

}  // namespace netlap
