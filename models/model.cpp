#include "models/model.h"

#include <algorithm>

#include "models/expect_fit.h"
#include "models/onnx/training_mode.h"
#include "models/plans/planner.h"
#include "ops/launch/open_backend.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

const Signature& find_signature(const std::vector<Signature>& all, const std::string& name,
                                std::string_view kind) {
  const auto found = std::ranges::find(all, name, &Signature::name);
  if (found != all.end()) return *found;
  fail("there is no {} \"{}\"; the model has {}", kind, name,
       all.empty() ? "none"
                   : join(all, ", ", [](const Signature& s) { return '"' + s.name + '"'; }));
}

/// The user's demands are keyed by exact shapes, and equal bits need equal kernels.
bool needs_exact_shapes(const CompileOptions& options) {
  return options.deterministic || !options.pins.empty() || !options.choices.empty();
}

}  // namespace

struct Model::State {
  Network network;
  std::shared_ptr<Backend> backend;
  Compiler compiler;
  ModelMemory memory{backend};
  Planner planner{network, compiler, memory};
  Lengths lengths = Lengths::Auto;
  uint64_t random_state = 0;

  int64_t calls = 0;  ///< of functions that end a Results
  Ran last;
  std::map<std::string, Stored> outputs;  ///< those of `last` that have been looked at

  const Signature& input(const std::string& name) const {
    const std::vector<Signature>& optional = network.optional_inputs();
    const auto found = std::ranges::find(optional, name, &Signature::name);
    return found != optional.end() ? *found : find_signature(network.inputs(), name, "input");
  }

  std::vector<std::string> all_outputs() const {
    std::vector<std::string> names;
    for (const Signature& output : network.outputs()) names.push_back(output.name);
    return names;
  }

  void end_results() {
    ++calls;
    last = {};
    outputs.clear();
  }

  Request begin(Request request) {
    network.expect_inputs(request.inputs);
    end_results();
    request.random_state = static_cast<int64_t>(random_state++);
    return request;
  }

  void hold(const std::string& name, Stored value) {
    end_results();
    memory.held.hold(name, std::move(value));
  }

  const Ran& ran(int64_t call) const {
    if (call != calls) fail("these results are gone, since the model has been used again");
    return last;
  }

  const Stored& output(int64_t call, const std::string& name) {
    const Ran& step = ran(call);
    const auto found = outputs.find(name);
    if (found != outputs.end()) return found->second;
    return outputs.emplace(name, step.plan->output(name, step.symbols)).first->second;
  }
};

Model::Model(Network network, const std::string& device, CompileOptions options)
    : Model(std::move(network), open_backend(device), std::move(options)) {}

Model::Model(Network network, std::shared_ptr<Backend> backend, CompileOptions options)
    : state_(new State{std::move(network), backend,
                       Compiler(std::move(backend), std::move(options))}) {
  state_->network.expect_supported();
  onnx::note_training_mode(state_->network.document());
}

Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

const Network& Model::network() const { return state_->network; }
const DeviceInfo& Model::device() const { return state_->backend->device().info(); }
const std::shared_ptr<Backend>& Model::backend() const { return state_->backend; }
const CompileOptions& Model::options() const { return state_->compiler.options(); }
double Model::tuning_seconds() const { return state_->compiler.tuning_seconds(); }
double Model::planning_seconds() const { return state_->planner.seconds(); }
int64_t Model::plans_made() const { return state_->planner.plans_made(); }

void Model::set_lengths(Lengths lengths) {
  if (lengths == Lengths::Varying) state_->backend->warm_up();
  state_->lengths = lengths;
}

// The state counts the calls, so nearby seeds must start far apart.
void Model::set_seed(uint64_t seed) { state_->random_state = seed * 0xd1342543de82ef95; }

void Model::hold(const std::string& input, const Tensor& value) {
  if (!value) fail("the input \"{}\" holds no tensor", input);
  expect_fit(value.type(), state_->input(input));
  state_->hold(input, state_->memory.copier.duplicate(Stored::dense(value)));
}

void Model::hold(const std::string& input, const DeviceTensor& value) {
  if (value.backend() != backend()) return hold(input, value.download());
  expect_fit(value.type(), state_->input(input));
  state_->hold(input, {value.type(), value.type(), value.memory()});
}

void Model::carry(const std::string& output, const std::string& input) {
  const Signature& from = find_signature(network().outputs(), output, "output");
  const Signature& to = state_->input(input);
  if (from.dtype != to.dtype) {
    fail("the output \"{}\" is {}, so it cannot feed \"{}\", which is {}", output, to_string(from),
         input, to_string(to));
  }
  state_->memory.held.carry(output, input);
}

DeviceTensor Model::held(const std::string& input) {
  const auto& values = state_->memory.held.values();
  const auto found = values.find(state_->input(input).name);
  if (found == values.end()) fail("the input \"{}\" holds no value", input);
  const Stored copy = state_->memory.copier.duplicate(found->second.value);
  return {backend(), copy.type, copy.memory};
}

void Model::release(const std::string& input) {
  state_->memory.held.release(state_->input(input).name);
}

void Model::release() { state_->memory.held.release(); }

Results Model::step(const NamedTensors& inputs, const std::vector<std::string>& outputs,
                    Location location) {
  State& state = *state_;
  for (const std::string& name : outputs) find_signature(network().outputs(), name, "output");
  Request request{inputs, {{}, outputs, state.memory.held.carried()}, location == Location::Host};
  for (const auto& [name, held] : state.memory.held.values()) {
    if (request.inputs.try_emplace(name, held.value.type, held.value.memory).second) {
      request.interface.held.push_back(name);
    }
  }
  const Lengths lengths = needs_exact_shapes(options()) ? Lengths::Exact : state.lengths;
  state.last = state.planner.run(state.begin(std::move(request)), lengths);
  state.last.plan->advance(state.last.symbols, state.memory);
  return {state, state.calls};
}

std::vector<Tensor> Model::run(const NamedTensors& inputs) {
  const std::vector<std::string> names = state_->all_outputs();
  const Results results = step(inputs, names);
  std::vector<Tensor> outputs;
  for (const std::string& name : names) outputs.push_back(results.download(name));
  return outputs;
}

std::shared_ptr<Executable> Model::plan(const NamedTensors& inputs) {
  const Request request = state_->begin({inputs, {.outputs = state_->all_outputs()}});
  return state_->planner.run_exact(request).plan->executable;
}

std::shared_ptr<Executable> Model::rerun(const NamedTensors& inputs) {
  const Request request = state_->begin({inputs, {.outputs = state_->all_outputs()}, false});
  const Ran ran = state_->planner.rerun(request);
  if (ran.plan != nullptr) return ran.plan->executable;
  --state_->random_state;
  return nullptr;
}

Profile Model::profile(const NamedTensors& inputs, const TimingOptions& timing) {
  const std::shared_ptr<Executable> executable = plan(inputs);
  return profile_ops(*executable, time_steps(*executable, timing));
}

const TensorType& Results::type(const std::string& output) const {
  return state_->output(call_, output).type;
}

Tensor Results::download(const std::string& output) const {
  return state_->memory.copier.download(state_->output(call_, output));
}

DeviceTensor Results::keep(const std::string& output) const {
  const Stored copy = state_->memory.copier.duplicate(state_->output(call_, output));
  return {state_->backend, copy.type, copy.memory};
}

void Results::copy_to(const std::string& output, void* address) const {
  const Stored& from = state_->output(call_, output);
  const Memory unowned(Memory(), static_cast<std::byte*>(address));
  state_->memory.copier.copy(from, {from.type, from.type, unowned});
  state_->backend->device().synchronize();
}

std::shared_ptr<Executable> Results::plan() const { return state_->ran(call_).plan->executable; }

bool Results::is_padded() const { return !state_->ran(call_).symbols.empty(); }

}  // namespace netlap
