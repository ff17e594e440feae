#include "tools/replay/rerun.h"

#include "models/model.h"
#include "models/onnx/document.h"
#include "models/onnx/tensor_proto.h"
#include "models/train/trainer.h"
#include "runtime/base/notice.h"
#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"

namespace netlap::replay {
namespace {

/// The network with one more output for each activation: the same elements that the capture has.
/// Sampling them on the device keeps a large batch within memory.
Network with_probes(const Network& network, const std::vector<Expected>& activations) {
  onnx::Document document = network.document();
  document.original = nullptr;
  onnx::Body& body = document.body;
  const auto number = [&](int64_t value) {
    std::string name = fmt::format("netlap.probe.{}", value);
    body.initializers[name] = Tensor::of<int64_t>({1}, {value});
    return name;
  };
  for (const Expected& activation : activations) {
    const std::string name = fmt::format("netlap.probe.output_{}", body.outputs.size());
    const auto add = [&](const std::string& op, onnx::Names inputs, const std::string& output) {
      body.operations.push_back({{output, op, activation.module}, "", std::move(inputs), {output}});
    };
    add("Reshape", {activation.name, number(-1)}, name + ".flat");
    add("Slice", {name + ".flat", number(0), number(INT64_MAX), number(0), number(activation.step)},
        name + ".sample");
    add("Cast", {name + ".sample"}, name);
    body.operations.back().attributes["to"] = int64_t{onnx::code_of(DType::F32)};
    body.outputs.push_back(name);
    document.outputs.push_back({name, DType::F32});
  }
  return Network(std::move(document));
}

struct Run {
  Rerun result;
  std::vector<Tensor> outputs;  ///< for the first data set
};

Run infer(const Capture& capture, const Network& network, const std::shared_ptr<Backend>& backend,
          const CompileOptions& options, double tolerance) {
  const auto model = std::make_shared<Model>(network, backend, options);
  Run run;
  for (const DataSet& set : capture.data_sets) {
    const std::vector<Tensor> outputs = model->run(set.inputs);
    for (Check& check : check_results("output", outputs, set.outputs, tolerance)) {
      if (capture.data_sets.size() > 1) check.tensor += " of " + set.name;
      run.result.verdict.outputs.push_back(check);
    }
    if (&set == &capture.data_sets.front()) run.outputs = outputs;
  }
  const std::shared_ptr<Executable> executable = model->plan(capture.data_sets[0].inputs);
  run.result.step = {model, executable, describe_step(*executable)};
  run.result.step.record.tuning_seconds = model->tuning_seconds();
  return run;
}

Run train(const Capture& capture, const Network& network, const std::shared_ptr<Backend>& backend,
          const CompileOptions& options, double tolerance) {
  const auto trainer = std::make_shared<Trainer>(network, *capture.training, backend, options);
  const DataSet& set = capture.data_sets[0];
  const std::shared_ptr<Executable> executable = trainer->plan(batch_types(set.inputs));
  trainer->step(set.inputs);
  Run run{.outputs = trainer->outputs()};
  run.result.verdict = {check_results("output", run.outputs, set.outputs, tolerance),
                        check_gradients(trainer->gradients(), capture, tolerance),
                        check_updates(trainer->parameters(), capture, tolerance)};
  // The timed steps do the same work, but must not train on one batch until it overflows.
  trainer->set_learning_rate(0);
  trainer->step(set.inputs);
  run.result.step = {trainer, executable, describe_step(*executable)};
  run.result.step.record.training = true;
  run.result.step.record.tuning_seconds = trainer->tuning_seconds();
  return run;
}

}  // namespace

bool Verdict::agrees() const {
  return !first_failure(outputs) && !first_failure(gradients) && !first_failure(updates);
}

const Check* Verdict::first_divergence() const {
  const Check* found = probed ? first_failure(probed->activations) : nullptr;
  for (const Checks* checks : {&outputs, &gradients, &updates}) {
    if (!found) found = first_failure(*checks);
  }
  return found;
}

Rerun rerun(const Capture& capture, const std::shared_ptr<Backend>& backend,
            const CompileOptions& options, double tolerance) {
  const auto run = capture.training ? train : infer;
  const Stopwatch watch;
  Rerun result = run(capture, capture.network, backend, options, tolerance).result;
  result.step.record.compile_seconds = watch.seconds();
  if (result.verdict.agrees() || capture.activations.empty()) return result;

  progress("looking for the first layer that diverges");

  Run probed = run(capture, with_probes(capture.network, capture.activations), backend,
                   without_tuning(options), tolerance);
  progress("");
  probed.outputs.erase(probed.outputs.begin(),
                       probed.outputs.end() - std::ssize(capture.activations));
  result.verdict.probed = {
      check_results("activation", probed.outputs, capture.activations, tolerance),
      probed.result.verdict.agrees()};
  return result;
}

}  // namespace netlap::replay
