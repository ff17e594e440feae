#pragma once

#include <memory>
#include <vector>

#include "graph/options.h"
#include "ops/launch/backend.h"
#include "tools/cli/command.h"
#include "tools/profile/record.h"

namespace netlap {

/// One step of inference or training, compiled, with its inputs on the device, and run once.
struct ReadyStep {
  std::shared_ptr<void> owner;  ///< of what the executable refers to
  std::shared_ptr<Executable> executable;
  /// Says what the step is. `time_step` and `time_ops` fill in the rest.
  ProfileRecord record;
};

/// All the options that `build_step` and `time_step` read, --train and its own among them.
std::vector<OptionGroup> step_options();

/// The step that the first operand and the options describe.
ReadyStep build_step(const Arguments& arguments, const std::shared_ptr<Backend>& backend);

/// For a step made by other means. Fills in the device, ports, batch and memory.
ProfileRecord describe_step(const Executable& executable);

/// Fills in the model and the options that it was run with.
void note_arguments(const Arguments& arguments, ProfileRecord& record);

/// For a second plan that only looks inside the model, to which pins and saved choices do not
/// apply.
CompileOptions without_tuning(CompileOptions options);

/// Fills in the step time and the host transfers.
void time_step(ReadyStep& step, const TimingOptions& timing);

/// Fills in the ops and the timeline. Tracing slows the process for good, so call `time_step` on
/// every step that will be reported before this.
void time_ops(ReadyStep& step);

}  // namespace netlap
