#pragma once

#include <memory>
#include <vector>

#include "graph/options.h"
#include "ops/launch/backend.h"
#include "tools/cli/command.h"
#include "tools/profile/record.h"

namespace netlap {

class Model;
class Network;
class ProcessGroup;

/// One step of inference or training, compiled, with its inputs on the device, and run once.
struct ReadyStep {
  std::shared_ptr<void> owner;  ///< the Model or Trainer that the executable depends on
  std::shared_ptr<Executable> executable;
  /// Says what the step is. `time_step` and `time_ops` fill in the rest.
  ProfileRecord record;
  Model* model = nullptr;  ///< the owner, if `build_step` made a step of inference
  NamedTensors inputs;     ///< of that model
};

/// All the options that `build_step` and `time_step` read, --train and its own among them.
std::vector<OptionGroup> step_options();

/// The step that the first operand and the options describe. A training step sums its gradients
/// over `ranks`, if they are given.
ReadyStep build_step(const Arguments& arguments, const std::shared_ptr<Backend>& backend,
                     const std::shared_ptr<ProcessGroup>& ranks = nullptr);
/// The same for a step of inference of another network, or on other inputs.
ReadyStep build_step(const Arguments& arguments, const Network& network, const NamedTensors& inputs,
                     const std::shared_ptr<Backend>& backend);

/// For a step that `build_step` did not make. Fills in the device, ports, batch and memory.
ProfileRecord describe_step(const Executable& executable);

/// Fills in the model and the options that it was run with.
void record_options(const std::string& model, const GivenValues& given, ProfileRecord& record);

/// Options for a diagnostic plan that returns intermediate results. Its launches differ from the
/// real plan's, so pins and saved choices do not apply.
CompileOptions without_tuning(CompileOptions options);

/// Fills in the step time and the host transfers.
void time_step(ReadyStep& step, const TimingOptions& timing);

/// Fills in the ops and the timeline. Once CUPTI has traced, all later launches of the process are
/// slower, so first call `time_step` on every step that will be reported.
void time_ops(ReadyStep& step);

}  // namespace netlap
