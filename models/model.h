#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/options.h"
#include "models/network.h"
#include "models/state/device_tensor.h"
#include "runtime/measure/profile.h"

namespace netlap {

class Backend;

/// How `Model::run` and `Model::step` plan for the axes that a network declares as dynamic. A plan
/// for a capacity serves all lengths up to it, with the results of the exact shape. A shape that
/// keeps coming back gets a plan of its own in every mode.
enum class Lengths : uint8_t {
  Auto,     ///< an axis is planned for a capacity once it has had two sizes
  Varying,  ///< from the first call on, apart from the batch and the inputs that are only held
  Exact,    ///< every shape gets its own plan
  /// As `Varying`, for a process that makes one call. On a GPU the capacity is generous, so that
  /// the next process finds the plan's kernels in the disk cache whatever its length.
  Once,
};

/// Where the elements of a call's inputs lie.
enum class Location : uint8_t { Host, HostOrDevice };

class Results;

/// A network on a device, for inference. It compiles a plan for each new set of input shapes or
/// capacities, and of input values that determine shapes or control flow. The plans share their
/// weights, and the most recent are cached. Not thread-safe.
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
  /// Give it to another Model, and DeviceTensors pass between the two without leaving the device.
  const std::shared_ptr<Backend>& backend() const;
  const CompileOptions& options() const;
  /// Wall time spent timing candidates so far.
  double tuning_seconds() const;
  /// Wall time spent making plans so far, tuning included, and their number.
  double planning_seconds() const;
  int64_t plans_made() const;

  /// With pins, saved choices or `deterministic`, lengths are exact whatever this says.
  void set_lengths(Lengths lengths);
  /// Starts the random operators' draws anew. Equal seeds give equal draws.
  void set_seed(uint64_t seed);

  /// The outputs, in the order of `network().outputs()`. A wrong name, type or shape throws an
  /// InputError that lists the right ones. It is `step` with every output downloaded.
  std::vector<Tensor> run(const NamedTensors& inputs);

  // State on the device.

  /// Keeps a value of `input` on the device, for every later `run` and `step` that does not give
  /// that input itself. It is copied now, and not at each step.
  void hold(const std::string& input, const Tensor& value);
  void hold(const std::string& input, const DeviceTensor& value);
  /// After each later `run` and `step`, `input` holds what `output` came to. Its first value is
  /// held or given as usual. A cache that the network appends to is updated in place. After a step
  /// that threw for bad data, carried inputs must be set again.
  void carry(const std::string& output, const std::string& input);
  /// A copy of the value that `input` holds now. Throws if there is none.
  DeviceTensor held(const std::string& input);
  /// Ends the holding and carrying of one input, or of all. The plans stay cached.
  void release(const std::string& input);
  void release();

  /// Runs the network, and leaves the outputs on the device. Only those named in `outputs` and the
  /// carried ones are computed.
  Results step(const NamedTensors& inputs, const std::vector<std::string>& outputs,
               Location location = Location::Host);

  // Plans for exact shapes. These take every input from the caller, and leave the state alone.

  /// Uploads the inputs, runs one step and returns the plan that ran it. The plan's outputs are the
  /// network's, followed by a guard if the trace has one (see Trace). Plans share one arena, so
  /// running another overwrites this one's inputs and outputs.
  std::shared_ptr<Executable> plan(const NamedTensors& inputs);

  /// Like `plan`, but returns null unless these shapes have run lately, with a plan that does not
  /// depend on the value of an input. The inputs may be in device memory. It compiles only if that
  /// was a plan for capacities, and then once.
  std::shared_ptr<Executable> rerun(const NamedTensors& inputs);

  Profile profile(const NamedTensors& inputs, const TimingOptions& timing = {});

 private:
  friend class Results;
  struct State;
  std::unique_ptr<State> state_;
};

/// The outputs of a `Model::step`, still on the device. It must not outlive the Model, and its
/// functions throw once that has run again or been given a value to hold.
class Results {
 public:
  const TensorType& type(const std::string& output) const;
  Tensor download(const std::string& output) const;
  /// A copy on the device, which later steps leave alone.
  DeviceTensor keep(const std::string& output) const;
  /// Writes the elements, row-major, to an address on the host or the device, and waits for that.
  void copy_to(const std::string& output, void* address) const;

  /// The plan that ran, for `time_steps` and `profile_ops`. Starting it repeats the step, which
  /// spoils what is carried in place unless that is a cache which the network appends to.
  std::shared_ptr<Executable> plan() const;
  /// Whether that plan is for a capacity, and not for the exact shapes.
  bool is_padded() const;

 private:
  friend class Model;
  Results(Model::State& state, int64_t call) : state_(&state), call_(call) {}

  Model::State* state_;
  int64_t call_;
};

}  // namespace netlap
