#include "tools/profile/decode.h"

#include <algorithm>

#include "models/audio/log_mel.h"
#include "models/generate/generator.h"
#include "models/generate/greedy.h"
#include "models/onnx/document.h"
#include "runtime/base/notice.h"
#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"
#include "tools/cli/shared_options.h"

namespace netlap {
namespace {

constexpr int64_t kDefaultLength = 16;

/// A whole number from the export's generation_config.json or config.json.
std::optional<int64_t> setting(const ModelFolder& folder, const char* key) {
  for (const char* name : {"generation_config.json", "config.json"}) {
    const auto path = folder.find(name);
    if (const Json value = path ? Json::load(*path).get(key, {}) : Json(); value.is_number()) {
      return value.integer();
    }
  }
  return std::nullopt;
}

/// The encoder's input, or else the prompt: from the user, or made up.
Tensor main_value(const Generator& generator, const ModelFolder& folder, InputSources sources) {
  Signature input = generator.main_input();
  // Whisper's exports declare these axes as dynamic, though only one size works.
  if (const auto bands = setting(folder, "num_mel_bins");
      bands && input.shape && input.shape->size() == 3) {
    (*input.shape)[1].size = bands;
    (*input.shape)[2].size = kWhisperWindow;
  }
  const Network takes_it(onnx::Document{.name = folder.path().string(), .inputs = {input}});
  try {
    return bind_inputs(takes_it, sources).at(input.name);
  } catch (const UnknownSize&) {
    if (is_float(input.dtype)) throw;
    sources.shapes[input.name] = {generator.fixed_batch().value_or(sources.batch.value_or(1)),
                                  kDefaultLength};
    return bind_inputs(takes_it, sources).at(input.name);
  }
}

struct Generation {
  std::vector<int64_t> tokens;  ///< of the first sequence
  std::vector<double> seconds;  ///< for each
};

Generation generate(Generator& generator, const Tensor& prompt, const Tensor& source,
                    int64_t count) {
  Generation generation;
  std::vector<int64_t> tokens(prompt.shape()[0]);
  for (int64_t i = 0; i < count; ++i) {
    const Stopwatch watch;
    const Tensor scores = i == 0 ? generator.start(prompt, source) : generator.next(tokens);
    const int64_t vocabulary = scores.shape()[1];
    for (size_t row = 0; row < tokens.size(); ++row) {
      tokens[row] = best_token(scores.values<float>().subspan(row * vocabulary, vocabulary));
    }
    generation.seconds.push_back(watch.seconds());
    generation.tokens.push_back(tokens[0]);
  }
  return generation;
}

}  // namespace

ReadyStep time_decoding(const Arguments& arguments, const std::shared_ptr<Backend>& backend,
                        const TimingOptions& timing) {
  for (const char* option : {"train", "weights", "pin", "choices", "save-choices"}) {
    if (arguments.has(option)) fail("--{} cannot be combined with --decode", option);
  }
  const int64_t count = arguments.integer("decode", 2, 2, 1 << 20);
  const ModelFolder folder(arguments.operands.at(0));
  const auto generator = std::make_shared<Generator>(GenerativeNetworks::load(folder), backend,
                                                     read_compile_options(arguments));
  Tensor prompt = main_value(*generator, folder, read_input_sources(arguments));
  Tensor source;
  if (generator->has_encoder()) {
    const auto start = static_cast<double>(setting(folder, "decoder_start_token_id").value_or(0));
    source = std::exchange(prompt, Tensor::full({DType::I64, {prompt.shape().at(0), 1}}, start));
  }

  progress("generating");
  const Stopwatch cold;
  Decoding decoding{.tokens = generate(*generator, prompt, source, count).tokens,
                    .prompt_tokens = prompt.shape().at(1),
                    .cold_seconds = cold.seconds(),
                    .plans = generator->plans_made()};
  progress("timing the generation");
  std::vector<double> first;
  std::vector<double> later;
  for (const Stopwatch watch; first.empty() || watch.seconds() < timing.duration_seconds;) {
    const std::vector<double> seconds = generate(*generator, prompt, source, count).seconds;
    first.push_back(seconds[0]);
    later.insert(later.end(), seconds.begin() + 1, seconds.end());
  }
  decoding.first_token = StepTime::of(std::move(first));
  decoding.later_token = StepTime::of(std::move(later));

  ReadyStep step{generator, generator->last_plan(), describe_step(*generator->last_plan())};
  ProfileRecord& record = step.record;
  record.batch = prompt.shape()[0];
  record.compile_seconds = generator->planning_seconds();
  record.tuning_seconds = generator->tuning_seconds();
  record.decoding = std::move(decoding);
  record.step = time_steps(*step.executable, timing);
  record_options(arguments.operands[0], arguments.options, record);
  progress("");
  return step;
}

}  // namespace netlap
