#include <algorithm>
#include <set>

#include "models/audio/audio_file.h"
#include "models/audio/vocabulary.h"
#include "models/audio/wave_file.h"
#include "models/files/file_kind.h"
#include "models/files/image.h"
#include "models/model.h"
#include "models/onnx/training_mode.h"
#include "ops/launch/backend.h"
#include "runtime/base/notice.h"
#include "tools/cli/shared_options.h"
#include "tools/profile/record.h"
#include "tools/profile/saved_choices.h"
#include "tools/run/class_list.h"
#include "tools/run/output_table.h"
#include "tools/run/several_images.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

std::optional<Vocabulary> find_vocabulary(const Arguments& arguments, const InputSources& sources) {
  if (arguments.has("vocab")) return Vocabulary::load(arguments.text("vocab"));
  const fs::path beside = companion(arguments, "vocab.json");
  if (beside.empty() || !has_file(sources, is_audio_file)) return std::nullopt;
  return Vocabulary::load(beside);
}

Json report_classes(const std::vector<Json>& samples) {
  constexpr size_t kMostSamplesShown = 4;
  Table table = ClassList::table({"Sample", Align::Right, 0, 1});
  for (size_t i = 0; i < std::min(samples.size(), kMostSamplesShown); ++i) {
    ClassList::add_rows(table, samples.size() > 1 ? std::to_string(i) : "", samples[i]);
  }
  print_text('\n' + table.render());
  if (samples.size() > kMostSamplesShown) print_line("--json has all {} samples.", samples.size());
  return samples;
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

Json describe_run(const Arguments& arguments, const Model& model) {
  return Json::object({{"schema", kSchema},
                       {"model", arguments.operands[0]},
                       {"device", model.device().name},
                       {"precision", name_of(model.options().precision)},
                       {"training_mode", onnx::is_in_training_mode(model.network().document())}});
}

bool is_readable_image(const fs::path& path) {
  try {
    return static_cast<bool>(read_image(path));
  } catch (const InputError&) {
    return false;
  }
}

/// The rows that one image was repeated to fill.
int64_t batch_of(const NamedTensors& inputs) {
  const auto image =
      std::ranges::find(inputs, 4, [](const auto& entry) { return entry.second.rank(); });
  return image != inputs.end() ? image->second.shape()[0] : 1;
}

/// Each image gets the run that it would get alone. One that cannot be read is reported, and the
/// others still run.
Status run_images(const Arguments& arguments, const Network& network, ImageSeries series,
                  const CompileOptions& options) {
  if (is_wave(arguments.text("output")))
    fail("-o needs an .npz or .safetensors file for several images");
  ClassList classes(arguments, network, series.sources);
  Model model(network, read_device(arguments), options);
  model.set_seed(series.sources.seed);
  Table class_table = ClassList::table({"File", Align::Left, 16});
  OutputTable output_table;
  StackedOutputs stack;
  Json images = Json::array();
  Json unreadable = Json::array();
  size_t done = 0;
  bool lists_classes = false;
  for (const fs::path& image : series.images) {
    progress(fmt::format("{} of {} images", done, series.images.size()));
    series.sources.files[series.place].path = image;
    NamedTensors inputs;
    try {
      inputs = bind_inputs(network, series.sources);
    } catch (const InputError& error) {
      if (is_readable_image(image)) throw;
      print_error(error.what());
      unreadable.push(Json::object({{"sample", image.string()}, {"reason", error.what()}}));
      continue;
    }
    const std::vector<Tensor> outputs = model.run(inputs);
    if (done++ == 0 && arguments.has("save-choices"))
      save_choices(arguments, model.plan(inputs)->program());
    if (arguments.has("output")) stack.add(image, outputs, batch_of(inputs));
    Json entry = Json::object({{"file", image.string()},
                               {"outputs", output_table.add(network, outputs, image.string())}});
    if (classes.applies_to(outputs.at(0))) {
      lists_classes = true;
      entry.add("classes", classes.rank(outputs[0]).at(0));
      ClassList::add_rows(class_table, image.string(), entry["classes"],
                          arguments.has("top") ? SIZE_MAX : 1);
    }
    images.push(std::move(entry));
  }
  progress("");
  if (done > 0 && arguments.has("output"))
    write_outputs(arguments, series.sources, network, stack.stacked());
  if (done > 0) print_text(lists_classes ? class_table.render() : output_table.render());
  Json json = describe_run(arguments, model);
  json.add("images", std::move(images));
  json.add("unreadable", std::move(unreadable));
  write_json(arguments, json);
  return done == series.images.size() ? Status::Done : Status::BadInput;
}

/// Apart from the batch.
bool has_one_free_length(const Network& network) {
  std::set<std::string> names;
  for (const Signature& input : network.inputs()) {
    for (size_t axis = 1; input.shape && axis < input.shape->size(); ++axis) {
      if (!(*input.shape)[axis].size) names.insert((*input.shape)[axis].name);
    }
  }
  return names.size() == 1 && !names.contains("");
}

Status run(const Arguments& arguments) {
  if (arguments.has("output")) expect_output_kind(arguments.text("output"));
  const CompileOptions options = read_compile_options(arguments);
  const InputSources sources = read_input_sources(arguments);
  const std::optional<Vocabulary> vocabulary = find_vocabulary(arguments, sources);
  const Network network = read_network(arguments);
  network.expect_supported();
  if (std::optional<ImageSeries> series = find_image_series(arguments, network, sources)) {
    return run_images(arguments, network, *std::move(series), options);
  }
  ClassList classes(arguments, network, sources);
  const NamedTensors inputs = bind_inputs(network, sources);

  Model model(network, read_device(arguments), options);
  model.set_seed(sources.seed);
  const bool has_data =
      !sources.files.empty() || !sources.archive.empty() || !sources.literals.empty();
  // Clips and sentences differ in length, and the tuning for a capacity serves the next one too.
  const bool is_sequence =
      has_file(sources, is_audio_file) ||
      (has_data && model.backend()->target().is_gpu && has_one_free_length(network));
  if (is_sequence && !arguments.has("save-choices")) {
    model.set_lengths(Lengths::Once);
  }
  const std::vector<Tensor> outputs = model.run(inputs);
  if (arguments.has("save-choices")) save_choices(arguments, model.plan(inputs)->program());
  if (arguments.has("output")) write_outputs(arguments, sources, network, outputs);

  if (!has_data && !inputs.empty())
    print_line("The inputs are random data (seed {}).", sources.seed);
  Json json = describe_run(arguments, model);
  OutputTable table;
  json.add("outputs", table.add(network, outputs));
  print_text(table.render());
  const Tensor first = outputs.empty() ? Tensor() : outputs[0];
  if (vocabulary && first.rank() > 0 &&
      (arguments.has("vocab") || first.shape().back() == vocabulary->size())) {
    const std::vector<std::string> transcripts = vocabulary->transcribe(first);
    print_text("\n" + join(transcripts, "\n", printable) + '\n');
    json.add("transcripts", transcripts);
  } else if (classes.applies_to(first)) {
    json.add("classes", report_classes(classes.rank(first)));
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
       {"labels", "FILE", "Class names: one a line, or JSON (default: the model's, or ImageNet's)"},
       {"vocab", "FILE", "A CTC model's vocab.json, to print a transcript"}}};
  return {.name = "run",
          .summary = "Infer once, and print each output's summary, top classes or a transcript",
          .operands = "MODEL [IMAGE|FOLDER...]",
          .least_operands = 1,
          .most_operands = SIZE_MAX,
          .examples = {"netlap run resnet50 --weights model.safetensors -i photo.jpg",
                       "netlap run flowers.onnx photos/ rose.jpg --json classes.json",
                       "netlap run model.onnx --inputs inputs.npz -o outputs.npz",
                       "netlap run wav2vec2.onnx -i speech.wav --vocab vocab.json",
                       "netlap run voice.onnx -i phonemes.npy -i scales=0.667,1,0.8 -o out.wav"},
          .groups = {results, model_options(), input_options(), media_options(), device_options(),
                     precision_options(), tuning_options()},
          .run = run};
}

}  // namespace netlap
