#include "tools/profile/step.h"

#include "models/model.h"
#include "models/train/losses.h"
#include "models/train/trainer.h"
#include "runtime/base/notice.h"
#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"
#include "runtime/base/thread_pool.h"
#include "runtime/measure/sharing_probe.h"
#include "tools/cli/shared_options.h"
#include "tools/explain/peak_rates.h"

namespace netlap {
namespace {

std::vector<PortRecord> describe_ports(const std::vector<Port>& ports) {
  std::vector<PortRecord> records;
  for (const Port& port : ports) records.push_back({port.name, port.operand.view.type()});
  return records;
}

std::string own_precision(const std::vector<PortRecord>& inputs) {
  for (const PortRecord& input : inputs) {
    if (input.type.dtype == DType::BF16) return "bf16";
    if (is_float(input.type.dtype)) return fmt::format("fp{}", 8 * size_of(input.type.dtype));
  }
  return "fp32";
}

ReadyStep step_of(std::shared_ptr<void> owner, const std::shared_ptr<Executable>& executable,
                  double tuning_seconds) {
  ReadyStep step{std::move(owner), executable, describe_step(*executable)};
  step.record.tuning_seconds = tuning_seconds;
  return step;
}

ReadyStep inference_step(const Network& network, const NamedTensors& inputs,
                         const std::shared_ptr<Backend>& backend, const CompileOptions& options,
                         uint64_t seed) {
  const auto model = std::make_shared<Model>(network, backend, options);
  model->set_seed(seed);
  const std::shared_ptr<Executable> executable = model->plan(inputs);
  ReadyStep step = step_of(model, executable, model->tuning_seconds());
  step.model = model.get();
  step.inputs = inputs;
  return step;
}

BatchTypes training_batch(const Network& network, const InputSources& sources,
                          const TrainOptions& training) {
  const Loss& loss = training.loss;
  const std::vector<TensorType> inputs = input_types(network, sources);
  const Graph graph =
      network.import(inputs, {.training = true, .freeze_batch_norm = training.freeze_batch_norm});
  BatchTypes batch = target_types(loss, graph.type(scored_output(graph, loss).value));
  for (size_t i = 0; i < inputs.size(); ++i) batch[network.inputs()[i].name] = inputs[i];
  return batch;
}

ReadyStep training_step(const Network& network, const InputSources& sources,
                        const std::shared_ptr<Backend>& backend, const CompileOptions& options,
                        const TrainOptions& training, const std::shared_ptr<ProcessGroup>& ranks) {
  const auto trainer = std::make_shared<Trainer>(network, training, backend, options, ranks);
  // Plan first, so that a batch that is too large is refused before its random data is generated.
  trainer->plan(training_batch(network, sources, training));
  const std::shared_ptr<Executable> executable =
      trainer->plan_with_random_targets(bind_inputs(network, sources));
  ReadyStep step = step_of(trainer, executable, trainer->tuning_seconds());
  step.record.training = true;
  return step;
}

/// The median of three.
template <class Work>
double seconds_for(Device& device, Work work) {
  std::vector<double> samples;
  for (int i = 0; i < 3; ++i) {
    const Stopwatch watch;
    work();
    device.synchronize();
    samples.push_back(watch.seconds());
  }
  return StepTime::of(std::move(samples)).median;
}

/// Times copies from and to pageable host memory, as `run` makes them. The inputs keep their
/// values.
Transfers time_transfers(Executable& executable, bool with_outputs) {
  Device& device = executable.device();
  Transfers transfers;
  const auto download = [&](const Port& port, const Tensor& host) {
    device.copy(host.data(), executable.address(port.operand), host.bytes());
  };
  const Program& program = executable.program();
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    const Tensor host(program.inputs[i].operand.view.type());
    download(program.inputs[i], host);
    device.synchronize();
    transfers.upload_bytes += host.bytes();
    transfers.upload_seconds += seconds_for(device, [&] { executable.set_input(i, host); });
  }
  if (!with_outputs) return transfers;
  for (const Port& port : program.outputs) {
    const Tensor host(port.operand.view.type());
    transfers.download_bytes += host.bytes();
    transfers.download_seconds += seconds_for(device, [&] { download(port, host); });
  }
  return transfers;
}

ReadyStep recorded(ReadyStep step, const Arguments& arguments, const Stopwatch& since_start) {
  step.record.compile_seconds = since_start.seconds();
  record_options(arguments.operands.at(0), arguments.options, step.record);
  return step;
}

}  // namespace

std::vector<OptionGroup> step_options() {
  OptionGroup training = train_step_options();
  training.options.insert(training.options.begin(),
                          {"train", "", "Take a whole training step, on random targets"});
  return {model_options(),     input_options(),  media_options(),  device_options(),
          precision_options(), timing_options(), tuning_options(), training};
}

ReadyStep build_step(const Arguments& arguments, const std::shared_ptr<Backend>& backend,
                     const std::shared_ptr<ProcessGroup>& ranks) {
  const CompileOptions options = read_compile_options(arguments);
  const Network network = read_network(arguments);
  network.expect_supported();
  const InputSources sources = read_input_sources(arguments);
  if (!arguments.has("train")) {
    return build_step(arguments, network, bind_inputs(network, sources), backend);
  }
  const Stopwatch watch;
  return recorded(
      training_step(network, sources, backend, options, read_train_options(arguments), ranks),
      arguments, watch);
}

ReadyStep build_step(const Arguments& arguments, const Network& network, const NamedTensors& inputs,
                     const std::shared_ptr<Backend>& backend) {
  const Stopwatch watch;
  const InputSources sources = read_input_sources(arguments);
  ReadyStep step =
      inference_step(network, inputs, backend, read_compile_options(arguments), sources.seed);
  const bool is_made_up = sources.files.empty() && sources.archive.empty() &&
                          sources.literals.empty() && !arguments.has("data") && !inputs.empty();
  // A further output is the guard of the sizes and branches that depend on data.
  step.record.random_inputs_set_work =
      is_made_up && step.record.outputs.size() > network.outputs().size();
  return recorded(std::move(step), arguments, watch);
}

ProfileRecord describe_step(const Executable& executable) {
  const Program& program = executable.program();
  ProfileRecord record{.device = with_measured_peak_rates(executable.device().info()),
                       .threads = thread_count(),
                       .inputs = describe_ports(program.inputs),
                       .outputs = describe_ports(program.outputs),
                       .arena_bytes = program.arena_bytes,
                       .weight_bytes = program.resident_bytes()};
  record.precision = own_precision(record.inputs);
  if (!record.inputs.empty() && record.inputs[0].type.rank() > 1) {
    record.batch = record.inputs[0].type.shape[0];
  }
  return record;
}

void record_options(const std::string& model, const GivenValues& given, ProfileRecord& record) {
  record.model = model;
  if (given.contains("precision") && given.at("precision").back() != "own") {
    record.precision = given.at("precision").back();
  }
  const auto add = [&](const OptionGroup& group, bool are_settings) {
    for (const Option& option : group.options) {
      if (!given.contains(option.name) || option.kind == Option::Kind::Output) continue;
      const std::vector<std::string>& values = given.at(option.name);
      for (const std::string& value : values) record.options.push_back({option.name, value});
      if (!are_settings) continue;
      record.settings[option.name] =
          option.kind == Option::Kind::Repeated ? join(values, " ") : values.back();
    }
  };
  for (const OptionGroup& group :
       {model_options(), input_options(), media_options(), device_options()}) {
    add(group, false);
  }
  if (given.contains("decode")) record.options.push_back({"decode", given.at("decode").back()});
  if (given.contains("train")) record.options.push_back({"train", "true"});
  for (const OptionGroup& group : {precision_options(), tuning_options(), train_step_options()}) {
    add(group, true);
  }
}

CompileOptions without_tuning(CompileOptions options) {
  options.tune = false;
  options.pins.clear();
  options.choices.clear();
  return options;
}

void time_step(ReadyStep& step, const TimingOptions& timing) {
  progress("timing the step");
  const SharingWatch watch(step.executable->device());
  step.record.step = time_steps(*step.executable, timing);
  step.record.device_was_shared = watch.was_shared();
  if (step.record.device.kind != DeviceKind::Cpu) {
    // The outputs of a training step, its gradients, stay on the device.
    step.record.transfers = time_transfers(*step.executable, !step.record.training);
  }
  progress("");
}

void time_ops(ReadyStep& step) {
  progress("timing each op");
  Profile profile = profile_ops(*step.executable, step.record.step);
  step.record.method = std::move(profile.method);
  step.record.timeline = std::move(profile.timeline);
  step.record.ops.clear();
  for (OpProfile& op : profile.ops) step.record.ops.push_back({std::move(op)});
  compute_overlaps(step.record);
  progress("");
}

}  // namespace netlap
