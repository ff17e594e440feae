#include "tools/cli/shared_options.h"

#include <algorithm>

#include "models/audio/audio_file.h"
#include "models/files/literal.h"
#include "runtime/base/file.h"
#include "tools/cli/terminal.h"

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

/// Parses [NAME=]FILE. Both may contain "=", so it splits where the rest is an existing file.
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

/// Parses [NAME=]FILE or NAME=VALUES. A file wins over values that spell its name.
void add_input(const std::string& text, InputSources& sources) {
  const InputFile file = input_file(text);
  const size_t at = text.rfind('=');
  if (std::error_code ignored; std::filesystem::exists(file.path, ignored) ||
                               at == std::string::npos || !is_literal(text.substr(at + 1))) {
    sources.files.push_back(file);
  } else if (!sources.literals.emplace(text.substr(0, at), text.substr(at + 1)).second) {
    fail("input \"{}\" is given twice", text.substr(0, at));
  }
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
    values[i] = static_cast<float>(OptionValue{name, texts[i]}.number(least));
  }
  return values;
}

void read_media_options(const Arguments& arguments, InputSources& sources) {
  sources.image = {read_colours(arguments, "image-mean", 0),
                   read_colours(arguments, "image-std", kLeastImageDeviation)};
  if (arguments.has("image-crop"))
    sources.image.crop = arguments.number("image-crop", 1, kLeastImageCrop);
  if (arguments.has("image-size"))
    sources.image.size = arguments.integer("image-size", 1, 1, kLargestImageSize);
  if (sources.image.crop > 1) fail("--image-crop: a fraction cannot be more than 1");
  AudioOptions& audio = sources.audio;
  if (std::ranges::any_of(sources.files, is_audio_file, &InputFile::path)) {
    audio = AudioOptions::beside(arguments.operands.at(0));
  }
  audio.rate = arguments.integer("sample-rate", audio.rate, 1000, 384'000);
  if (arguments.has("no-normalize")) audio.normalize = false;
}

/// Parses only these groups: another option may hold a list, as in `compare --precision A,B`.
RunOptions read_groups(const Arguments& arguments, const std::vector<OptionGroup>& groups) {
  RunOptions options;
  for (const OptionGroup& group : groups) {
    for (const Option& option : group.options) options.set(option, arguments.texts(option.name));
  }
  return options;
}

}  // namespace

std::string read_device(const Arguments& arguments) {
  return read_groups(arguments, {device_options()}).device;
}

void apply_threads(const Arguments& arguments) {
  read_groups(arguments, {{"", {threads_option()}}}).apply_threads();
}

Network read_network(const Arguments& arguments) {
  NetworkOptions options =
      read_groups(arguments, {model_options(), precision_options(), tuning_options()}).network;
  options.training = arguments.has("train") || arguments.has("data");
  return open_network(arguments.operands.at(0), options);
}

CompileOptions read_compile_options(const Arguments& arguments) {
  return read_groups(arguments, {precision_options(), tuning_options()}).compile_options();
}

TrainOptions read_train_options(const Arguments& arguments, int64_t total_steps) {
  return read_groups(arguments, {train_step_options(), model_options()}).train_options(total_steps);
}

OptionGroup input_options() {
  return {"Inputs",
          {{.name = "input",
            .value = "[NAME=]FILE",
            .help = "One input: .npy, .pb, an image, audio, or NAME=1,2,3; may be repeated",
            .kind = Option::Kind::Repeated,
            .letter = 'i'},
           {"inputs", "PATH", "All inputs: .npz, .safetensors or a test_data_set_N folder"},
           {"batch", "N", "The size of each dynamic first axis (default: 1)"},
           {"dim", "NAME=N", "The size of a named dynamic axis; may be repeated",
            Option::Kind::Repeated},
           {"shape", "INPUT=2x3x224x224", "The whole shape of an input; may be repeated",
            Option::Kind::Repeated}}};
}

OptionGroup media_options() {
  return {
      "Images and audio (a file that train wrote has its own defaults for images)",
      {{"image-size", "N", "Height and width, where the model leaves them open (data sets: 224)"},
       {"image-mean", "R,G,B", "Subtracted from values in [0, 1] (default: ImageNet's)"},
       {"image-std", "R,G,B", "Divides them after that (default: ImageNet's)"},
       {"image-crop", "X", "The central fraction of an image to keep (default: 0.875)"},
       {"sample-rate", "N", "The rate at which the model hears or speaks (default: 16000)"},
       {"no-normalize", "", "Do not bring a waveform to zero mean and unit variance"}}};
}

InputSources read_input_sources(const Arguments& arguments) {
  InputSources sources{.archive = arguments.text("inputs"),
                       .seed = static_cast<uint64_t>(arguments.integer("seed", 0))};
  if (arguments.has("batch")) sources.batch = arguments.integer("batch", 1, 1);
  for (const std::string& text : arguments.texts("input")) add_input(text, sources);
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

bool names_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  return path != "-" && (!path.has_filename() || std::filesystem::is_directory(path, ignored));
}

Option json_option() {
  return {"json", "FILE", "Write the whole result; - puts it alone on stdout",
          Option::Kind::Output};
}

std::string json_text(const Json& json, bool indented) {
  std::string text;
  for (const char c : json.dump(indented)) text += c == '\x7f' ? "\\u007f" : std::string(1, c);
  // `printable` escapes any other unsafe character as \uNNNN, which is valid JSON too.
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
