#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/options.h"
#include "models/network.h"
#include "runtime/measure/profile.h"

namespace netlap {

class Backend;

/// A network on a device, for inference. It compiles a plan for each new set of input shapes, and
/// of input values that determine shapes or control flow. The plans share their weights, and the
/// most recent are cached. Not thread-safe.
class Model {
 public:
  /// `device` is "auto", "cpu", "cuda" or "cuda:N".
  explicit Model(Network network, const std::string& device = "auto", CompileOptions options = {});
  Model(Network network, std::shared_ptr<Backend> backend, CompileOptions options);
  Model(Model&&) noexcept;
  Model& operator=(Model&&) noexcept;
  ~Model();

  const Network& network() const;
  const DeviceInfo& device() const;
  const CompileOptions& options() const;
  /// Wall time spent timing candidates so far.
  double tuning_seconds() const;

  /// The outputs, in the order of `network().outputs()`. A wrong name, type or shape throws an
  /// InputError that lists the right ones.
  std::vector<Tensor> run(const NamedTensors& inputs);

  /// Uploads the inputs, runs one step and returns the plan that ran it. The plan's outputs are the
  /// network's, followed by a guard if the trace has one (see Trace). Plans share one arena, so
  /// running another overwrites this one's inputs and outputs.
  std::shared_ptr<Executable> plan(const NamedTensors& inputs);

  /// Like `plan`, but never compiles: returns null unless a cached plan fits that does not depend
  /// on the value of an input. The host reads no element, so the inputs may be in device memory.
  std::shared_ptr<Executable> rerun(const NamedTensors& inputs);

  Profile profile(const NamedTensors& inputs, const TimingOptions& timing = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace netlap
