#include "models/model.h"

#include <algorithm>
#include <cstring>
#include <list>

#include "graph/compiler.h"
#include "graph/ir/leaves.h"
#include "graph/prepare.h"
#include "ops/launch/open_backend.h"
#include "runtime/base/error.h"

namespace netlap {
namespace {

constexpr size_t kMostPlans = 16;
/// Whether a guarded plan fits shows only by running it, so few of those are tried.
constexpr int kMostTries = 4;
/// Ever longer inputs would leave each plan with an arena of its own, so the plans in one that is
/// larger than this go when it is outgrown.
constexpr int64_t kSmallArena = 1 << 20;

struct Plan {
  std::shared_ptr<Executable> executable;
  std::vector<Input> inputs;
  NamedTensors assumed;
  bool guarded = false;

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

  /// False if the inputs take the model another way than the one that was planned.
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
  Arena arena;
  std::list<Plan> plans;  ///< the most recently used first

  std::shared_ptr<Executable> run_cached(const NamedTensors& inputs, bool on_host) {
    int tries = 0;
    for (auto plan = plans.begin(); plan != plans.end() && tries < kMostTries; ++plan) {
      if ((!on_host && !plan->assumed.empty()) || !plan->accepts(inputs)) continue;
      ++tries;
      if (!plan->try_run(inputs)) continue;
      plans.splice(plans.begin(), plans, plan);
      return plan->executable;
    }
    return nullptr;
  }

  Plan make_plan(const NamedTensors& inputs) {
    Trace trace = network.trace(inputs);
    Plan plan{.assumed = std::move(trace.assumed), .guarded = trace.guarded};
    for (const Value input : trace.graph.inputs) {
      plan.inputs.push_back(*trace.graph.producer(input).as<Input>());
    }
    Program program = compiler.compile(prepare(std::move(trace.graph), compiler.options()));
    if (program.arena_bytes > arena.bytes && arena.bytes > kSmallArena) {
      plans.clear();
      arena = {};
    }
    plan.executable = std::make_shared<Executable>(std::move(program), residents, arena);
    arena = plan.executable->arena();
    return plan;
  }
};

Model::Model(Network network, const std::string& device, CompileOptions options)
    : Model(std::move(network), open_backend(device), std::move(options)) {}

Model::Model(Network network, std::shared_ptr<Backend> backend, CompileOptions options)
    : state_(new State{std::move(network), Compiler(std::move(backend), std::move(options))}) {
  state_->network.expect_supported();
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
  std::list<Plan>& plans = state_->plans;
  if (auto executable = state_->run_cached(inputs, true)) return executable;
  plans.push_front(state_->make_plan(inputs));
  if (plans.size() > kMostPlans) plans.pop_back();
  // It was made for these very inputs, so its guard could fail only by rounding.
  plans.front().run(inputs);
  return plans.front().executable;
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
