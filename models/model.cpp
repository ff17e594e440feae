#include "models/model.h"

#include <algorithm>
#include <cstring>

#include "graph/compiler.h"
#include "graph/ir/leaves.h"
#include "graph/prepare.h"
#include "models/onnx/training_mode.h"
#include "models/plan_cache.h"
#include "ops/launch/open_backend.h"
#include "runtime/base/error.h"

namespace netlap {
namespace {

constexpr size_t kMaxPlans = 16;
/// Only a run shows whether a guarded plan suits the inputs, so few cached plans are tried.
constexpr int kMaxTries = 4;
/// An arena up to this size is cheaper to keep than its plans are to compile again.
constexpr int64_t kSmallArenaBytes = 1 << 20;

struct Plan {
  std::shared_ptr<Executable> executable;
  std::vector<Input> inputs;
  NamedTensors assumed;  ///< inputs whose values were compiled into the plan
  bool guarded = false;  ///< its last output says whether the traced control flow still holds

  bool accepts(const NamedTensors& given) const {
    const auto has_type = [&](const Input& input) {
      const auto found = given.find(input.name);
      return found != given.end() && found->second.type() == input.type;
    };
    const auto has_value = [&](const auto& entry) {
      const Tensor& value = entry.second;
      return std::memcmp(given.at(entry.first).data(), value.data(), value.bytes()) == 0;
    };
    return given.size() == inputs.size() && std::ranges::all_of(inputs, has_type) &&
           std::ranges::all_of(assumed, has_value);
  }

  void run(const NamedTensors& given) const {
    for (size_t i = 0; i < inputs.size(); ++i) executable->set_input(i, given.at(inputs[i].name));
    executable->start();
    executable->finish();
  }

  /// False if the guard fails: these inputs take another branch, or give another size, than the
  /// plan was made for.
  bool try_run(const NamedTensors& given) const {
    try {
      run(given);
    } catch (const InputError&) {
      if (guarded) return false;  // a bad index on the wrong branch is not the user's fault
      throw;
    }
    const size_t last = executable->program().outputs.size() - 1;
    return !guarded || executable->output(last).values<bool>()[0];
  }
};

}  // namespace

struct Model::State {
  Network network;
  Compiler compiler;
  Residents residents{compiler.backend().device()};
  PlanCache<Plan> plans{kMaxPlans, kSmallArenaBytes};

  /// Runs a cached plan that suits the inputs and returns it; null if there is none. Comparing
  /// assumed values needs the inputs `on_host`.
  std::shared_ptr<Executable> run_cached(const NamedTensors& inputs, bool on_host) {
    int tries = 0;
    const Plan* found = plans.find([&](const Plan& plan) {
      const bool suits = (on_host || plan.assumed.empty()) && plan.accepts(inputs);
      return suits && ++tries <= kMaxTries && plan.try_run(inputs);
    });
    return found != nullptr ? found->executable : nullptr;
  }

  const Plan& add_plan(const NamedTensors& inputs) {
    Trace trace = network.trace(inputs);
    Plan plan{.assumed = std::move(trace.assumed), .guarded = trace.guarded};
    for (const Value input : trace.graph.inputs) {
      plan.inputs.push_back(*trace.graph.producer(input).as<Input>());
    }
    Program program = compiler.compile(prepare(std::move(trace.graph), compiler.options()));
    return plans.add(std::move(plan), std::move(program), residents);
  }
};

Model::Model(Network network, const std::string& device, CompileOptions options)
    : Model(std::move(network), open_backend(device), std::move(options)) {}

Model::Model(Network network, std::shared_ptr<Backend> backend, CompileOptions options)
    : state_(new State{std::move(network), Compiler(std::move(backend), std::move(options))}) {
  state_->network.expect_supported();
  onnx::note_training_mode(state_->network.document());
}

Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

const Network& Model::network() const { return state_->network; }
const DeviceInfo& Model::device() const { return state_->compiler.backend().device().info(); }
const CompileOptions& Model::options() const { return state_->compiler.options(); }
double Model::tuning_seconds() const { return state_->compiler.tuning_seconds(); }

std::shared_ptr<Executable> Model::plan(const NamedTensors& inputs) {
  network().expect_inputs(inputs);
  if (auto executable = state_->run_cached(inputs, true)) return executable;
  const Plan& added = state_->add_plan(inputs);
  // The plan was traced on these inputs, so its guard is not checked: only rounding could fail it.
  added.run(inputs);
  return added.executable;
}

std::shared_ptr<Executable> Model::rerun(const NamedTensors& inputs) {
  network().expect_inputs(inputs);
  return state_->run_cached(inputs, false);
}

std::vector<Tensor> Model::run(const NamedTensors& inputs) {
  const std::shared_ptr<Executable> executable = plan(inputs);
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < network().outputs().size(); ++i) outputs.push_back(executable->output(i));
  return outputs;
}

Profile Model::profile(const NamedTensors& inputs, const TimingOptions& timing) {
  const std::shared_ptr<Executable> executable = plan(inputs);
  return profile_ops(*executable, time_steps(*executable, timing));
}

}  // namespace netlap
