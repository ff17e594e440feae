#include "models/train/trainer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "models/onnx/model_file.h"
#include "models/onnx/training_mode.h"
#include "models/train/find_non_finite.h"
#include "models/train/losses.h"
#include "models/train/migration.h"
#include "models/train/step_plans.h"
#include "models/train/update.h"
#include "ops/launch/open_backend.h"
#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"
#include "runtime/tensor/convert.h"

namespace netlap {
namespace {

constexpr size_t kEvaluationEntries = 4;

std::vector<Tensor> in_port_order(const Executable& executable, const NamedTensors& batch) {
  std::vector<Tensor> inputs;
  for (const Port& port : executable.program().inputs) inputs.push_back(batch.at(port.name));
  return inputs;
}

/// The importer can switch a Dropout off for validation, but not a mask of plain random numbers.
Network with_stochastic_depth_as_dropout(const Network& network) {
  const auto masks =
      std::ranges::count(onnx::find_training_nodes(network.document()),
                         onnx::TrainingNode::Kind::StochasticDepth, &onnx::TrainingNode::kind);
  return masks > 0 ? Network(onnx::for_inference(network.document())) : network;
}

int64_t count_non_finite(const Tensor& tensor) {
  int64_t count = 0;
  dispatch(tensor.dtype(), [&]<class T>(T) {
    for (const T value : tensor.values<T>()) count += !std::isfinite(converted<double>(value));
  });
  return count;
}

}  // namespace

struct Trainer::State {
  State(Network network, TrainOptions training, std::shared_ptr<Backend> opened,
        CompileOptions options, std::shared_ptr<ProcessGroup> group)
      : backend(std::move(opened)),
        ranks(group ? std::move(group) : std::make_shared<ProcessGroup>()),
        original(std::move(network)),
        writer(with_stochastic_depth_as_dropout(original), std::move(training), options,
               backend->target(), ranks.get()),
        compiler(backend, std::move(options)),
        variables(backend->device(), writer),
        plans(writer, compiler, variables) {}

  /// A batch's elements may lie in the device's memory.
  Tensor on_host(const Tensor& tensor) const {
    Tensor copy(tensor.type());
    backend->device().copy(copy.data(), tensor.data(), tensor.bytes());
    backend->device().synchronize();
    return copy;
  }

  TrainingPlan plan_together(const BatchTypes& types, Purpose purpose,
                             const StepPlans::Check& check) {
    last = {};  // Its arena may have to make way for a larger one.
    const bool is_first = !variables.is_uploaded();
    const Stopwatch watch;
    TrainingPlan plan = plans.find_together(*ranks, types, purpose, check);
    planning_seconds += watch.seconds();
    if (is_first && ranks->size() > 1) variables.broadcast(*ranks);
    return plan;
  }

  /// Returns the step's report.
  std::vector<double> run(const NamedTensors& batch, Purpose purpose) {
    last = plan_together(batch_types(batch), purpose, [&](const TrainingPlan& plan) {
      if (plan.classes > 0) expect_classes(on_host(batch.at(kTarget)), plan.classes);
    });
    if (!last.executable) return std::vector<double>(kEvaluationEntries);
    const std::vector<Tensor> inputs = in_port_order(*last.executable, batch);
    if (purpose == Purpose::Training) statistics_differ = ranks->size() > 1;
    ranks->watch([&] {
      for (size_t i = 0; i < inputs.size(); ++i) last.executable->set_input(i, inputs[i]);
      last.executable->start();
      backend->device().synchronize();
    });
    last.executable->finish();
    return last.executable->output(0).to_vector<double>();
  }

  /// Every rank sees an unsound step, and the first whose own samples explain it reports it.
  std::string find_cause(const NamedTensors& batch, Reported symptom) {
    const std::optional<std::string> cause =
        batch.empty() && ranks->size() > 1 ? std::nullopt : probe(batch, symptom);
    const std::vector<double> found = ranks->gather(cause ? 1.0 : 0.0);
    if (std::ranges::max_element(found) - found.begin() != ranks->rank()) ranks->meet();
    return cause.value_or("a second run of the step did not repeat that");
  }

  /// An unsound step has changed nothing that it read, so it can be run again.
  std::optional<std::string> probe(const NamedTensors& batch, Reported symptom) {
    const Graph graph = writer.write_alone(last.batch);
    last = {};
    CompileOptions quick = compiler.options();
    quick.tune = false;
    quick.pins.clear();
    quick.choices.clear();
    const Value entry = graph.producer(graph.outputs[0].value).input(static_cast<size_t>(symptom));
    return find_non_finite(graph, entry, [&](Graph probed) {
      Executable executable(Compiler(backend, quick).compile(std::move(probed)),
                            variables.residents(), plans.arena());
      return executable.run(in_port_order(executable, batch));
    });
  }

  /// With the parameters that training began with.
  Network network_in(SavedMode mode) const {
    if (mode == SavedMode::Keep) return original;
    const Network network(onnx::for_inference(writer.network().document()));
    onnx::note_random_nodes(network.document());
    return network;
  }

  std::shared_ptr<Backend> backend;
  std::shared_ptr<ProcessGroup> ranks;
  Network original;
  StepWriter writer;
  Compiler compiler;
  VariableStore variables;
  StepPlans plans;
  TrainingPlan last;
  double last_loss_scale = 1;
  double planning_seconds = 0;
  bool statistics_differ = false;  ///< among the ranks
};

Trainer::Trainer(Network network, TrainOptions training, const std::string& device,
                 CompileOptions options)
    : Trainer(std::move(network), std::move(training), open_backend(device), std::move(options)) {}

Trainer::Trainer(Network network, TrainOptions training, std::shared_ptr<Backend> backend,
                 CompileOptions options)
    : Trainer(std::move(network), std::move(training), std::move(backend), std::move(options),
              nullptr) {}

Trainer::Trainer(Network network, TrainOptions training, std::shared_ptr<Backend> backend,
                 CompileOptions options, std::shared_ptr<ProcessGroup> ranks)
    : state_(std::make_unique<State>(std::move(network), std::move(training), std::move(backend),
                                     std::move(options), std::move(ranks))) {}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

Backend& Trainer::backend() const { return *state_->backend; }
Device& Trainer::device() const { return state_->backend->device(); }
ProcessGroup& Trainer::ranks() const { return *state_->ranks; }
const TrainOptions& Trainer::training() const { return state_->writer.training(); }
const CompileOptions& Trainer::options() const { return state_->compiler.options(); }
double Trainer::tuning_seconds() const { return state_->compiler.tuning_seconds(); }
double Trainer::planning_seconds() const { return state_->planning_seconds; }

StepResult Trainer::step(const NamedTensors& batch) {
  const std::vector<double> report = state_->run(batch, Purpose::Training);
  const auto entry = [&](Reported which) { return report[static_cast<size_t>(which)]; };
  const StepResult result{entry(Reported::Loss), entry(Reported::GradientNorm),
                          entry(Reported::LearningRate), entry(Reported::LossScale),
                          entry(Reported::Updated) != 0};
  state_->last_loss_scale = result.loss_scale;
  if (entry(Reported::Sound) != 0) return result;
  const bool in_loss = !std::isfinite(result.loss);
  const bool may_lack_frames = in_loss && training().loss.kind == Loss::Kind::Ctc;
  throw NonFiniteStep(
      fmt::format("the {} is {}: {}{}", in_loss ? "loss" : "gradient",
                  std::isnan(in_loss ? result.loss : result.gradient_norm) ? "NaN" : "infinite",
                  state_->find_cause(batch, in_loss ? Reported::Loss : Reported::GradientNorm),
                  may_lack_frames ? "; check whether a clip has too few frames for its text" : ""));
}

Evaluation Trainer::evaluate(const NamedTensors& batch) {
  const WeightedEvaluation found = evaluate_weighted(batch);
  return {found.loss, std::llround(found.labels), std::llround(found.correct)};
}

WeightedEvaluation Trainer::evaluate_weighted(const NamedTensors& batch) {
  if (std::exchange(state_->statistics_differ, false))
    state_->variables.broadcast_statistics(ranks());
  std::vector<double> report = state_->run(batch, Purpose::Evaluation);
  if (ranks().size() > 1) {
    report[0] = report[3] > 0 ? report[0] * report[3] : 0;
    report = ranks().sum(report);
    report[0] /= std::max(report[3], kLeastWeight);
  }
  return {report[0], report[1], report[2], report[3]};
}

std::vector<Tensor> Trainer::outputs() const {
  const TrainingPlan& last = state_->last;
  if (!last.executable || (last.purpose == Purpose::Training && !training().keep_outputs)) {
    fail("there are outputs only after an evaluation, or after a step with keep_outputs");
  }
  const size_t end = last.executable->program().outputs.size();
  std::vector<Tensor> values;
  for (size_t i = end - state_->writer.network().outputs().size(); i < end; ++i) {
    values.push_back(last.executable->output(i));
  }
  return values;
}

NamedTensors Trainer::gradients() const {
  const TrainingPlan& last = state_->last;
  if (!last.executable || last.purpose != Purpose::Training) {
    fail("there are gradients only right after a training step");
  }
  const ParameterPack& pack = state_->writer.pack();
  std::vector<Tensor> flat;
  for (size_t i = 0; i < pack.buffer_count(); ++i) {
    flat.push_back(last.executable->output(1 + i).cast(widened(pack.working_type(i))));
    if (state_->last_loss_scale == 1 || flat[i].dtype() != DType::F32) continue;
    for (float& value : flat[i].values<float>()) {
      value = static_cast<float>(value / state_->last_loss_scale);
    }
  }
  return pack.unpack(flat);
}

void Trainer::set_learning_rate(double rate) { state_->variables.set_learning_rate(rate); }
NamedTensors Trainer::parameters() const { return snapshot(state_->variables.parameters()); }
NamedTensors Trainer::state() const { return snapshot(lazy_state()); }
LazyTensors Trainer::lazy_state() const { return state_->variables.state(); }

void Trainer::restore_lazily(const LazyTensors& state) {
  if (std::optional<Network> untied = untied_for_state(state_->original, training(), state)) {
    if (state_->variables.is_uploaded())
      fail("a state in which release 1 untied parameters must be restored before the first step");
    state_->original = *std::move(untied);
    state_->writer = StepWriter(with_stochastic_depth_as_dropout(state_->original), training(),
                                options(), state_->backend->target(), &ranks());
  }
  state_->variables.restore(state);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is released
void Trainer::restore(NamedTensors state) { restore_lazily(as_lazy(state)); }

Network Trainer::network(SavedMode mode) const {
  const Network network = state_->network_in(mode);
  LazyTensors values = state_->variables.parameters();
  // Before the first step these are all initializers, among them any flags that have gone.
  const NamedTensors& kept = network.document().body.initializers;
  std::erase_if(values, [&](const auto& entry) { return !kept.contains(entry.first); });
  return network.with_initializers(snapshot(values));
}

void Trainer::save(const std::filesystem::path& path, SavedMode mode) const {
  onnx::write_document(state_->network_in(mode).document(), state_->variables.parameters(), path);
}

void Trainer::expect_finite_parameters() const {
  const NamedTensors initial = state_->original.initializers();
  for (const auto& [name, value] : state_->variables.parameters()) {
    const int64_t count = count_non_finite(value.fetch());
    if (count == 0 || count <= count_non_finite(initial.at(name))) continue;
    fail("the last step made \"{}\" NaN or infinite; lower --lr", name);
  }
}

std::shared_ptr<Executable> Trainer::plan(const BatchTypes& types) {
  if (!state_->variables.is_uploaded()) {
    return state_->plan_together(types, Purpose::Training, [](const TrainingPlan&) {}).executable;
  }
  state_->last = {};
  return state_->plans.find(types, Purpose::Training).executable;
}

std::shared_ptr<Executable> Trainer::plan_with_random_targets(NamedTensors inputs) {
  const Graph graph = state_->writer.import(batch_types(inputs), Purpose::Training);
  const TensorType& scored = graph.type(scored_output(graph, training().loss).value);
  inputs.merge(random_targets(training().loss, scored, training().seed));
  // A loss that is not finite on random data takes as long as any other.
  state_->last_loss_scale =
      state_->run(inputs, Purpose::Training)[static_cast<size_t>(Reported::LossScale)];
  return state_->last.executable;
}

}  // namespace netlap
