#include "tools/replay/capture.h"

#include <cmath>
#include <set>

#include "graph/ir/leaves.h"
#include "models/files/safetensors.h"
#include "models/onnx/test_data.h"
#include "runtime/base/pattern.h"
#include "runtime/base/text.h"

namespace netlap::replay {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kFormat = 1;

bool is_there(const fs::path& path) {
  std::error_code error;
  return fs::exists(path, error);
}

DataSet read_data_set(const fs::path& folder, const Network& network) {
  onnx::TestData data = onnx::read_test_data(network, folder);
  DataSet set{folder.filename().string(), std::move(data.inputs)};
  for (size_t i = 0; i < data.outputs.size(); ++i) {
    set.outputs.push_back({network.outputs()[i].name, "", data.outputs[i]});
  }
  return set;
}

double amount(const Json& object, std::string_view key) {
  const double value = object[key].number();
  if (!std::isfinite(value) || value < 0) fail("\"{}\" must be a number of at least 0", key);
  return value;
}

std::vector<Expected> read_listed(const fs::path& folder, const Json& manifest,
                                  const std::string& kind) {
  std::vector<Expected> list;
  if (manifest[kind].items().empty()) return list;
  const std::string file = kind + ".safetensors";
  const NamedTensors tensors = read_safetensors(folder / file).tensors;
  for (const Json& entry : manifest[kind].items()) {
    const std::string& name = entry["name"].text();
    if (!tensors.contains(name)) fail("it lists \"{}\", which is not in {}", name, file);
    const int64_t step = entry.get("step", 1).integer();
    if (step < 1) fail("the step of \"{}\" must be at least 1, but is {}", name, step);
    list.push_back({name, entry["module"].text(), tensors.at(name), amount(entry, "noise"), step});
  }
  return list;
}

Optimizer read_optimizer(const Json& json) {
  const std::vector<Json> betas = json["betas"].items();
  if (betas.size() != 2) fail("\"betas\" must be two numbers");
  return {.kind = parse_optimizer(json["kind"].text()),
          .learning_rate = json["lr"].number(),
          .weight_decay = json["weight_decay"].number(),
          .momentum = json["momentum"].number(),
          .nesterov = json["nesterov"].boolean(),
          .beta1 = betas[0].number(),
          .beta2 = betas[1].number(),
          .epsilon = json["epsilon"].number()};
}

/// A regular expression for the parameters that the framework took no gradient of.
std::string untrained(const Capture& capture) {
  std::set<std::string> names;
  const Trace trace = capture.network.trace(capture.data_sets[0].inputs, {.training = true});
  for (const Node& node : trace.graph.nodes) {
    const auto* variable = node.as<Variable>();
    if (variable && variable->trainable && variable->initial.rank() > 0)
      names.insert(variable->name);
  }
  for (const Expected& gradient : capture.gradients) names.erase(gradient.name);
  return names.empty() ? "" : Pattern::exactly({names.begin(), names.end()});
}

void read_training(const Json& json, Capture& capture) {
  TrainOptions& training = capture.training.emplace();
  training.loss = {Loss::Kind::Output, json["loss"].text()};
  training.loss_scale = amount(json, "loss_scale");
  training.freeze_batch_norm = json["freeze_batch_norm"].boolean();
  training.freeze = untrained(capture);
  training.keep_outputs = true;
  const auto is_scalar = [](const Expected& expected) { return expected.value.rank() == 0; };
  if (std::erase_if(capture.gradients, is_scalar) + std::erase_if(capture.updated, is_scalar) > 0) {
    capture.notes.emplace_back("netlap does not train scalars, so those are not compared.");
  }
  if (json["optimizer"].is_null()) {
    capture.updated.clear();
  } else {
    training.optimizer = read_optimizer(json["optimizer"]);
  }
  check(training);
}

ModuleCall read_call(const Json& json) {
  ModuleCall call{json["module"].text(), json["nodes"].texts()};
  for (const Phase phase : {Phase::Forward, Phase::Backward, Phase::Update}) {
    const Json kernels = json.get(name_of(phase), Json::array());
    for (const Json& kernel : kernels.items()) {
      call.kernels[static_cast<size_t>(phase)].push_back(
          {kernel["name"].text(), amount(kernel, "ms") / 1e3});
    }
  }
  return call;
}

StepTime read_step(const Json& step) {
  return {amount(step, "median") / 1e3, amount(step, "min") / 1e3, amount(step, "p95") / 1e3};
}

FrameworkRun read_framework(const Json& manifest) {
  const Json settings = manifest["framework"];
  FrameworkRun run{.name = settings["name"].text(),
                   .version = settings["version"].text(),
                   .device = settings["device"].text(),
                   .gpu = settings["gpu"].boolean(),
                   .channels_last = settings["memory_format"].text() == "channels_last",
                   .settings = settings,
                   .step = read_step(manifest["step_ms"])};
  if (const auto compiled = manifest.find("compiled")) {
    run.compiled = {read_step((*compiled)["step_ms"])};
    if (compiled->find("kernel_ms"))
      run.compiled->kernel_seconds = amount(*compiled, "kernel_ms") / 1e3;
  }
  for (const Json& input : manifest["inputs"].items()) {
    if (input["layout"].text() != "strided") continue;
    run.strided_inputs.push_back({input["name"].text(), input["strides"].integers()});
  }
  for (const Json& call : manifest["calls"].items()) run.calls.push_back(read_call(call));
  if (run.calls.empty()) fail("\"calls\" is empty");
  return run;
}

void read_manifest(const fs::path& folder, const Json& manifest, Capture& capture) {
  if (!manifest.find("format")) fail("it has no \"format\"; was the capture interrupted?");
  if (const int64_t format = manifest["format"].integer(); format != kFormat) {
    fail("its format is {}, but this version of netlap reads {}", format, kFormat);
  }
  capture.name = manifest["model"].text();
  capture.notes = manifest["notes"].texts();
  // FP32 in the manifest means that nothing was narrowed, so an FP64 model stays as it is.
  const Precision precision = parse_precision(manifest["precision"].text());
  capture.precision = precision == Precision::Fp32 ? Precision::Own : precision;
  capture.activations = read_listed(folder, manifest, "activations");
  capture.gradients = read_listed(folder, manifest, "gradients");
  capture.updated = read_listed(folder, manifest, "updated");
  for (const Json& entry : manifest["outputs"].items()) {
    for (Expected& output : capture.data_sets[0].outputs) {
      if (output.name == entry["name"].text()) output.noise = amount(entry, "noise");
    }
  }
  if (!manifest["training"].is_null()) read_training(manifest["training"], capture);
  capture.framework = read_framework(manifest);
}

}  // namespace

double FrameworkRun::kernel_seconds() const {
  double total = 0;
  for (const ModuleCall& call : calls) {
    for (const std::vector<KernelTime>& phase : call.kernels) {
      for (const KernelTime& kernel : phase) total += kernel.seconds;
    }
  }
  return total;
}

Capture load_capture(const fs::path& folder) {
  if (!is_there(folder / "model.onnx") || !is_there(folder / "test_data_set_0")) {
    fail("{} is not a folder with model.onnx and test_data_set_0", folder.string());
  }
  Capture capture{folder.string(), Network::load(folder / "model.onnx")};
  for (const fs::path& set : onnx::test_data_sets(folder)) {
    capture.data_sets.push_back(read_data_set(set, capture.network));
  }
  const fs::path path = folder / "capture.json";
  if (!is_there(path)) return capture;
  const Json manifest = Json::load(path);
  try {
    read_manifest(folder, manifest, capture);
  } catch (const InputError& error) {
    fail("{}: {}", path.string(), error.what());
  }
  return capture;
}

}  // namespace netlap::replay
