#include "tools/profile/rank_step.h"

#include <algorithm>

#include "ops/launch/collectives.h"
#include "runtime/base/notice.h"
#include "runtime/measure/device_turn.h"
#include "tools/cli/shared_options.h"
#include "tools/profile/saved_choices.h"
#include "tools/profile/step.h"

namespace netlap {
namespace {

/// As `time_steps`, but a step's time is its slowest rank's. All ranks see the same times, and so
/// take the same number of steps.
StepTime time_together(Executable& executable, const TimingOptions& timing, ProcessGroup& ranks) {
  constexpr size_t kLeastSamples = 10;
  const DeviceTurn turn;
  const auto step = [&] {
    double seconds = 0;
    ranks.watch([&] { seconds = executable.recording().time(1); });
    return std::ranges::max(ranks.gather(seconds));
  };
  ranks.meet();
  for (double spent = 0; spent < timing.warmup_seconds;) spent += step();
  std::vector<double> samples;
  for (double spent = 0; spent < timing.duration_seconds || samples.size() < kLeastSamples;) {
    spent += samples.emplace_back(step());
  }
  return StepTime::of(std::move(samples));
}

}  // namespace

ProfileRecord profile_with_collectives(const Arguments& arguments, const Rank& rank) {
  const TimingOptions timing = read_timing(arguments);
  const std::shared_ptr<Backend> backend = rank.backend();
  std::shared_ptr<ProcessGroup> ranks = rank.group;
  if (ranks->size() == 1) {
    const auto connect = [&] { return open_communicator(*backend, {}); };
    ranks = std::make_shared<ProcessGroup>(RankPlace(), backend->device(), connect,
                                           read_group_options(arguments));
  }
  ReadyStep step = build_step(arguments, backend, ranks);
  save_choices(arguments, step.executable->program());
  if (ranks->size() == 1) {
    time_step(step, timing);
  } else {
    progress("timing the step");
    step.record.step = time_together(*step.executable, timing, *ranks);
  }
  ranks->watch([&] { time_ops(step); });
  return std::move(step.record);
}

}  // namespace netlap
