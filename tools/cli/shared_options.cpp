#include "tools/cli/shared_options.h"

#include <algorithm>

#include "models/audio/audio_file.h"
#include "runtime/base/file.h"
#include "runtime/base/thread_pool.h"
#include "tools/cli/terminal.h"
#include "tools/profile/saved_choices.h"

namespace netlap {
namespace {

/// The two sides of NAME=VALUE. The name may hold "=" too.
std::pair<std::string, std::string> sides_of(const std::string& text, std::string_view form) {
  const size_t at = text.rfind('=');
  if (at == std::string::npos || at == 0 || at + 1 == text.size()) {
    fail("expected {}, found \"{}\"", form, text);
  }
  return {text.substr(0, at), text.substr(at + 1)};
}

/// Names and paths may both hold "=", so the split is where the rest is a file.
InputFile input_file(const std::string& text) {
  std::error_code ignored;
  if (std::filesystem::exists(text, ignored)) return {"", text};
  const size_t first = text.find('=');
  if (first == std::string::npos) return {"", text};
  size_t at = first;
  while (at != std::string::npos && !std::filesystem::exists(text.substr(at + 1), ignored)) {
    at = text.find('=', at + 1);
  }
  if (at == std::string::npos) at = first;
  return {text.substr(0, at), text.substr(at + 1)};
}

Shape parse_shape(std::string text) {
  std::ranges::replace(text, ',', 'x');
  Shape shape;
  for (const std::string& size : split(text, 'x')) shape.push_back(parse_integer(size, "--shape"));
  return shape;
}

/// One value serves for all three colours.
std::optional<std::array<float, 3>> read_colours(const Arguments& arguments,
                                                 const std::string& name, double least) {
  if (!arguments.has(name)) return std::nullopt;
  std::vector<std::string> texts = split(arguments.text(name), ',');
  if (texts.size() == 1) texts = {texts[0], texts[0], texts[0]};
  if (texts.size() != 3) fail("--{}: expected R,G,B, found \"{}\"", name, arguments.text(name));
  std::array<float, 3> values{};
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>(arguments.with(name, texts[i]).number(name, 0, least));
  }
  return values;
}

void read_media_options(const Arguments& arguments, InputSources& sources) {
  sources.image = {read_colours(arguments, "image-mean", 0),
                   read_colours(arguments, "image-std", 1e-6)};
  if (arguments.has("image-crop")) sources.image.crop = arguments.number("image-crop", 1, 0.01);
  if (sources.image.crop > 1) fail("--image-crop: a fraction cannot be more than 1");
  AudioOptions& audio = sources.audio;
  if (std::ranges::any_of(sources.files, is_audio_file, &InputFile::path)) {
    audio = AudioOptions::beside(arguments.operands.at(0));
  }
  audio.rate = arguments.integer("sample-rate", audio.rate, 1000, 384'000);
  if (arguments.has("no-normalize")) audio.normalize = false;
}

/// Both sides may hold "=": a node's name anywhere, and an engine's before each setting's number.
Pin parse_pin(const std::string& text) {
  size_t at = text.rfind('=');
  const auto precedes_number = [&] { return text.find_first_of("-0123456789", at) == at + 1; };
  while (at != text.find('=') && precedes_number()) at = text.rfind('=', at - 1);
  if (at == std::string::npos || at == 0 || at + 1 == text.size()) {
    fail("expected --pin NODE=CANDIDATE, found \"{}\"", text);
  }
  return {text.substr(0, at), text.substr(at + 1)};
}

Precision read_precision(const Arguments& arguments) {
  return parse_precision(arguments.text("precision", "own"));
}

ConvLayout read_layout(const Arguments& arguments) {
  return static_cast<ConvLayout>(arguments.one_of("layout", {"auto", "nchw", "nhwc"}));
}

}  // namespace

OptionGroup device_options() {
  return {"Device",
          {{"device", "auto|cpu|cuda[:N]", "auto takes the GPU if it can, and else says why"}}};
}

std::string read_device(const Arguments& arguments) { return arguments.text("device", "auto"); }

void apply_threads(const Arguments& arguments) {
  if (!arguments.has("threads")) return;
  set_thread_count(static_cast<int>(arguments.integer("threads", 0, 0, 1024)));
}

OptionGroup model_options() {
  return {"Model",
          {{"weights", "FILE", "Parameters by name, from a .safetensors or .npz file"},
           {"seed", "N", "Seed of all that is random, such as inputs not given (default: 0)"}}};
}

Network read_network(const Arguments& arguments) {
  return open_network(arguments.operands.at(0),
                      {.weights = arguments.text("weights"),
                       .seed = static_cast<uint64_t>(arguments.integer("seed", 0)),
                       .precision = read_precision(arguments),
                       .layout = read_layout(arguments),
                       .training = arguments.has("train") || arguments.has("data")});
}

OptionGroup input_options() {
  return {"Inputs",
          {{.name = "input",
            .value = "[NAME=]FILE",
            .help = "One input: .npy, .pb, an image or audio; may be repeated",
            .letter = 'i'},
           {"inputs", "PATH", "All inputs: .npz, .safetensors or a test_data_set_N folder"},
           {"batch", "N", "The size of each dynamic first axis (default: 1)"},
           {"dim", "NAME=N", "The size of a named dynamic axis; may be repeated"},
           {"shape", "INPUT=2x3x224x224", "The whole shape of an input; may be repeated"}}};
}

OptionGroup media_options() {
  return {"Images and audio",
          {{"image-mean", "R,G,B", "Subtracted from values in [0, 1] (default: ImageNet's)"},
           {"image-std", "R,G,B", "Divides them after that (default: ImageNet's)"},
           {"image-crop", "X", "The central fraction of an image to keep (default: 0.875)"},
           {"sample-rate", "N", "The rate that the model expects (default: 16000)"},
           {"no-normalize", "", "Do not bring a waveform to zero mean and unit variance"}}};
}

InputSources read_input_sources(const Arguments& arguments) {
  InputSources sources{.archive = arguments.text("inputs"),
                       .seed = static_cast<uint64_t>(arguments.integer("seed", 0))};
  if (arguments.has("batch")) sources.batch = arguments.integer("batch", 1, 1);
  for (const std::string& text : arguments.texts("input")) {
    sources.files.push_back(input_file(text));
  }
  for (const std::string& text : arguments.texts("dim")) {
    const auto [name, size] = sides_of(text, "--dim NAME=N");
    sources.dimensions[name] = parse_integer(size, "--dim " + name);
  }
  for (const std::string& text : arguments.texts("shape")) {
    const auto [name, shape] = sides_of(text, "--shape INPUT=2x3x224x224");
    sources.shapes[name] = parse_shape(shape);
  }
  read_media_options(arguments, sources);
  return sources;
}

OptionGroup precision_options() {
  return {"Precision",
          {{"precision", "fp32|tf32|fp16|bf16",
            "Default: the model's own types. Inputs and outputs keep theirs"},
           {"keep-fp32", "REGEX", "Keep the nodes whose name or module matches in FP32"},
           {"tensor-ops", "on|off", "Allow tensor cores (default: on)"}}};
}

OptionGroup tuning_options() {
  return {
      "Tuning",
      {{"tune", "on|off", "Time the candidates for each op and keep the fastest (default: on)"},
       {"tune-all", "", "Go on timing engines after one that runs near the card's limits"},
       {"tune-budget", "S",
        fmt::format("Seconds that tuning may take (default: {})",
                    CompileOptions{}.tune_budget_seconds)},
       {"workspace-limit", "BYTES",
        fmt::format("Scratch memory that one op may use (default: {})",
                    format_bytes(CompileOptions{}.workspace_limit))},
       {"layout", "auto|nchw|nhwc", "The layout in which convolutions run"},
       {"contiguity", "auto|copy|strided", "Copy views with gaps first, or pass them as they are"},
       {"deterministic", "", "Only engines that give the same bits every time"},
       {"pin", "NODE=CANDIDATE", "Fix a node's engine or rewrite; may be repeated"},
       {"save-choices", "FILE", "Write what tuning chose", Option::Kind::Output},
       {"choices", "FILE", "Repeat the choices of an earlier --save-choices, or fail"}}};
}

CompileOptions read_compile_options(const Arguments& arguments) {
  CompileOptions options;
  options.precision = read_precision(arguments);
  options.keep_fp32 = arguments.text("keep-fp32");
  options.tensor_ops = arguments.is_on("tensor-ops", options.tensor_ops);
  options.tune = arguments.is_on("tune", options.tune);
  options.tune_all = arguments.has("tune-all");
  options.tune_budget_seconds = arguments.number("tune-budget", options.tune_budget_seconds);
  options.workspace_limit = arguments.bytes("workspace-limit", options.workspace_limit);
  options.deterministic = arguments.has("deterministic");
  options.layout = read_layout(arguments);
  options.contiguity =
      static_cast<Contiguity>(arguments.one_of("contiguity", {"auto", "copy", "strided"}));
  for (const std::string& text : arguments.texts("pin")) options.pins.push_back(parse_pin(text));
  if (arguments.has("choices")) options.choices = load_choices(arguments.text("choices"));
  return options;
}

OptionGroup timing_options() {
  return {"Timing",
          {{"warmup", "S", "Seconds of warm-up (default: 0.5)"},
           {"duration", "S", "Seconds of timing, and at least 10 steps (default: 1)"}}};
}

TimingOptions read_timing(const Arguments& arguments) {
  const TimingOptions defaults;
  return {arguments.number("warmup", defaults.warmup_seconds),
          arguments.number("duration", defaults.duration_seconds)};
}

Option json_option() {
  return {"json", "FILE", "Write the whole result; - puts it alone on stdout",
          Option::Kind::Output};
}

std::string json_text(const Json& json, bool indented) {
  std::string text;
  for (const char c : json.dump(indented)) text += c == '\x7f' ? "\\u007f" : std::string(1, c);
  // All else that `printable` finds in valid JSON it spells as \uNNNN, which JSON reads too.
  return join(split(text, '\n'), "\n", printable);
}

void write_json(const Arguments& arguments, const Json& result) {
  if (arguments.has("json")) write_output(arguments, "json", json_text(result));
}

void write_output(const Arguments& arguments, const std::string& option, std::string_view content) {
  if (const std::string path = arguments.text(option); path == "-") {
    write_stdout(content);
  } else {
    write_file(path, content);
  }
}

}  // namespace netlap
