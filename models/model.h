#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/options.h"
#include "models/network.h"
#include "runtime/measure/profile.h"

namespace netlap {

class Backend;

/// A network on a device, for inference. Each new set of input shapes, or of values that set
/// shapes or steer control flow, gets a plan from a bounded cache; the plans share their weights.
/// Not for use from several threads at once.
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

  /// The plan for these inputs, with them uploaded and one step run. Its outputs are the
  /// network's, and then perhaps a guard (see Trace). Plans share one arena, so running another
  /// overwrites this one's inputs and outputs.
  std::shared_ptr<Executable> plan(const NamedTensors& inputs);

  /// Like `plan`, but only with a plan that exists and assumes no input's value; null if there is
  /// none. The host reads no element, so the inputs may lie in the device's memory.
  std::shared_ptr<Executable> rerun(const NamedTensors& inputs);

  Profile profile(const NamedTensors& inputs, const TimingOptions& timing = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace netlap
