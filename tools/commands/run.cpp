#include <algorithm>
#include <cmath>

#include "models/audio/audio_file.h"
#include "models/audio/vocabulary.h"
#include "models/audio/wave_file.h"
#include "models/files/file_kind.h"
#include "models/files/image.h"
#include "models/files/labels.h"
#include "models/model.h"
#include "models/onnx/training_mode.h"
#include "runtime/base/notice.h"
#include "tools/cli/shared_options.h"
#include "tools/profile/record.h"
#include "tools/profile/saved_choices.h"
#include "tools/report/output_summary.h"
#include "tools/report/table.h"

namespace netlap {
namespace {

std::string listed_values(const Tensor& tensor) {
  const auto whole = [](auto value) { return std::to_string(value); };
  if (tensor.dtype() == DType::U64) return join(tensor.to_vector<uint64_t>(), ", ", whole);
  if (!is_float(tensor.dtype())) return join(tensor.to_vector<int64_t>(), ", ", whole);
  return join(tensor.to_vector<double>(), ", ", [](double v) { return fmt::format("{:.6g}", v); });
}

namespace fs = std::filesystem;

bool has_file(const InputSources& sources, bool (*is_kind)(const fs::path&)) {
  return std::ranges::any_of(sources.files, is_kind, &InputFile::path);
}

/// A file beside the weights or the model, where model hubs keep them; empty if there is none.
fs::path companion(const Arguments& arguments, const char* name) {
  const std::string& model = arguments.operands[0];
  if (!arguments.has("weights") && is_built_in(model)) return {};
  const fs::path path = fs::path(arguments.text("weights", model)).replace_filename(name);
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) ? path : fs::path();
}

std::optional<Vocabulary> find_vocabulary(const Arguments& arguments, const InputSources& sources) {
  if (arguments.has("vocab")) return Vocabulary::load(arguments.text("vocab"));
  const fs::path beside = companion(arguments, "vocab.json");
  if (beside.empty() || !has_file(sources, is_audio_file)) return std::nullopt;
  return Vocabulary::load(beside);
}

/// For a run on an image without --labels.
Labels presumed_labels(const Arguments& arguments, int64_t classes) {
  if (is_built_in(arguments.operands[0]) && !arguments.has("weights")) {
    notice("without --weights, a built-in network is untrained and its classes mean nothing");
    return {};
  }
  if (const fs::path config = companion(arguments, "config.json"); !config.empty()) {
    try {
      if (Labels labels = read_labels(config); std::ssize(labels) == classes) return labels;
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): most hold no names
    }
  }
  Labels labels = imagenet_labels();
  return std::ssize(labels) == classes ? labels : Labels{};
}

Json report_outputs(const Network& network, const std::vector<Tensor>& outputs) {
  constexpr int64_t kMostValuesShown = 8;
  const auto cell = [](double value) {
    return std::isnan(value) ? "" : fmt::format("{:.4g}", value);
  };
  Table table({{"Output", Align::Left, 12},
               {"Type"},
               {"Min", Align::Right, 0, 1},
               {"Max", Align::Right, 0, 1},
               {"Mean", Align::Right, 0, 2},
               {"Std", Align::Right, 0, 3}});
  Json json = Json::array();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& value = outputs[i];
    const std::string& name = network.outputs()[i].name;
    const Statistics s = statistics_of(value);
    table.add(
        {name, to_string(value.type()), cell(s.min), cell(s.max), cell(s.mean), cell(s.deviation)});
    Json entry = Json::object({{"name", name},
                               {"dtype", name_of(value.dtype())},
                               {"shape", value.shape()},
                               {"min", s.min},
                               {"max", s.max},
                               {"mean", s.mean},
                               {"std", s.deviation},
                               {"non_finite", s.non_finite}});
    if (value.count() > 0 && value.count() <= kMostValuesShown) {
      const Json values = is_float(value.dtype()) ? Json(value.to_vector<double>())
                                                  : Json(value.to_vector<int64_t>());
      table.add_remark("values: " + listed_values(value));
      entry.add("values", values);
    }
    if (s.non_finite > 0) table.add_remark(fmt::format("{} are NaN or infinite", s.non_finite));
    json.push(std::move(entry));
  }
  print_text(table.render());
  return json;
}

Json report_classes(const Tensor& scores, Labels labels, int64_t count) {
  constexpr size_t kMostSamplesShown = 4;
  if (!labels.empty() && std::ssize(labels) != scores.shape()[1]) {
    notice(fmt::format("there are {} labels for {} classes, so classes are shown by number",
                       labels.size(), scores.shape()[1]));
    labels.clear();
  }
  Table table({{"Sample", Align::Right, 0, 1},
               {"Class", Align::Right},
               {"Probability", Align::Right},
               {"Label", Align::Left, 12, 1}});
  Json json = Json::array();
  const auto samples = top_classes(scores, count);
  for (size_t i = 0; i < samples.size(); ++i) {
    Json classes = Json::array();
    for (const RankedClass& ranked : samples[i]) {
      std::optional<std::string> label;
      if (labels.contains(ranked.index)) label = labels.at(ranked.index);
      if (i < kMostSamplesShown) {
        table.add({samples.size() > 1 && classes.items().empty() ? std::to_string(i) : "",
                   std::to_string(ranked.index), fmt::format("{:.1f}%", 100 * ranked.probability),
                   label.value_or("")});
      }
      classes.push(Json::object({{"index", ranked.index},
                                 {"label", label},
                                 {"score", ranked.score},
                                 {"probability", ranked.probability}}));
    }
    json.push(std::move(classes));
  }
  print_text('\n' + table.render());
  if (samples.size() > kMostSamplesShown) print_line("--json has all {} samples.", samples.size());
  return json;
}

bool is_wave(const fs::path& path) { return extension_of(path) == ".wav"; }

void expect_output_kind(const fs::path& path) {
  if (is_wave(path) || extension_of(path) == ".npz" || extension_of(path) == ".safetensors") return;
  fail("{}: expected the name of a .wav, .npz or .safetensors file", path.string());
}

/// A model that is given audio answers at the same rate, unless its files say otherwise.
int64_t output_rate(const Arguments& arguments, const InputSources& sources) {
  if (arguments.has("sample-rate")) return sources.audio.rate;
  if (const auto stated = synthesis_rate(arguments.operands[0])) return *stated;
  if (!has_file(sources, is_audio_file)) {
    notice(
        fmt::format("no file beside the model states its sample rate, so {} Hz is assumed; "
                    "--sample-rate sets it",
                    sources.audio.rate));
  }
  return sources.audio.rate;
}

void write_outputs(const Arguments& arguments, const InputSources& sources, const Network& network,
                   const std::vector<Tensor>& outputs) {
  const fs::path path = arguments.text("output");
  if (is_wave(path)) {
    if (outputs.empty()) fail("{} has no output to write to {}", network.name(), path.string());
    write_wave(path, outputs[0], output_rate(arguments, sources));
    return;
  }
  NamedTensors named;
  for (size_t i = 0; i < outputs.size(); ++i) named[network.outputs()[i].name] = outputs[i];
  write_tensors(path, named);
}

Status run(const Arguments& arguments) {
  if (arguments.has("output")) expect_output_kind(arguments.text("output"));
  const int64_t top = arguments.integer("top", 5);
  const CompileOptions options = read_compile_options(arguments);
  const InputSources sources = read_input_sources(arguments);
  const std::optional<Vocabulary> vocabulary = find_vocabulary(arguments, sources);
  Labels labels = arguments.has("labels") ? read_labels(arguments.text("labels")) : Labels{};
  const Network network = read_network(arguments);
  network.expect_supported();
  const NamedTensors inputs = bind_inputs(network, sources);

  Model model(network, read_device(arguments), options);
  model.set_seed(sources.seed);
  // Clips differ in length, and the tuning for a capacity serves the next clip too.
  if (has_file(sources, is_audio_file) && !arguments.has("save-choices")) {
    model.set_lengths(Lengths::Once);
  }
  const std::vector<Tensor> outputs = model.run(inputs);
  if (arguments.has("save-choices")) save_choices(arguments, model.plan(inputs)->program());
  if (arguments.has("output")) write_outputs(arguments, sources, network, outputs);

  const bool has_data =
      !sources.files.empty() || !sources.archive.empty() || !sources.literals.empty();
  if (!has_data && !inputs.empty())
    print_line("The inputs are random data (seed {}).", sources.seed);
  Json json = Json::object({{"schema", kSchema},
                            {"model", arguments.operands[0]},
                            {"device", model.device().name},
                            {"precision", name_of(options.precision)},
                            {"training_mode", onnx::is_in_training_mode(network.document())},
                            {"outputs", report_outputs(network, outputs)}});
  const Tensor first = outputs.empty() ? Tensor() : outputs[0];
  if (vocabulary && first.rank() > 0 &&
      (arguments.has("vocab") || first.shape().back() == vocabulary->size())) {
    const std::vector<std::string> transcripts = vocabulary->transcribe(first);
    print_text("\n" + join(transcripts, "\n", printable) + '\n');
    json.add("transcripts", transcripts);
  } else if (top > 0 && holds_classes(first) &&
             (has_data || arguments.has("top") || arguments.has("labels"))) {
    if (labels.empty() && has_file(sources, is_image_file)) {
      labels = presumed_labels(arguments, first.shape()[1]);
    }
    json.add("classes", report_classes(first, std::move(labels), top));
  }
  write_json(arguments, json);
  return Status::Done;
}

}  // namespace

Command run_command() {
  const OptionGroup results{
      "Results",
      {{"output", "FILE",
        "Write the outputs to an .npz or .safetensors file, or the first to a .wav",
        Option::Kind::Output, 'o'},
       json_option(),
       {"top", "N", "How many classes to show for a first output [batch,classes] (default: 5)"},
       {"labels", "FILE", "Class names: one a line, or JSON (default: ImageNet's, if they fit)"},
       {"vocab", "FILE", "A CTC model's vocab.json, to print a transcript"}}};
  return {.name = "run",
          .summary = "Infer once, and print each output's summary, top classes or a transcript",
          .operands = "MODEL",
          .least_operands = 1,
          .most_operands = 1,
          .examples = {"netlap run resnet50 --weights model.safetensors -i photo.jpg",
                       "netlap run model.onnx --inputs inputs.npz -o outputs.npz",
                       "netlap run wav2vec2.onnx -i speech.wav --vocab vocab.json",
                       "netlap run voice.onnx -i phonemes.npy -i input_lengths=85 -i "
                       "scales=0.667,1,0.8 -o out.wav"},
          .groups = {results, model_options(), input_options(), media_options(), device_options(),
                     precision_options(), tuning_options()},
          .run = run};
}

}  // namespace netlap
