// Whisper hears 30 s at a time. As in transformers, a clip that fits is padded with silence, and a
// longer recording has one spectrogram, through which the window moves as the timestamps say.
#include <algorithm>

#include "models/audio/log_mel.h"
#include "models/audio/pauses.h"
#include "models/files/file_kind.h"
#include "models/files/json.h"
#include "models/files/text_file.h"
#include "models/generate/generator.h"
#include "models/generate/greedy.h"
#include "models/transcribe/token_texts.h"
#include "models/transcribe/transcriber.h"
#include "models/transcribe/whisper_rules.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr int64_t kWindowSamples = kWhisperWindow * kLogMelHop;
constexpr std::string_view kBlanks = " \t\r\n";

double seconds_of(int64_t samples) { return static_cast<double>(samples) / kLogMelRate; }

/// A recording or a piece of one, whose windows follow each other.
struct Stretch {
  size_t recording = 0;
  int64_t offset = 0;  ///< of its first sample in the recording
  std::span<const float> samples;
  bool timestamps = false;
  Tensor spectrogram;  ///< only while it is worked on
  int64_t frame = 0;   ///< where the next window starts
  std::vector<Phrase> phrases;

  int64_t frames() const { return std::max(std::ssize(samples) / kLogMelHop, kWhisperWindow); }
  int64_t window_frames() const { return std::min(frames() - frame, kWhisperWindow); }
  int64_t samples_done() const { return std::min(frame * kLogMelHop, std::ssize(samples)); }
  double time_of(int64_t at) const {
    return seconds_of(offset + std::min(at * kLogMelHop, std::ssize(samples)));
  }

  /// Moves on to a window with sound, since Whisper makes up words for one without. False at the
  /// end.
  bool find_sound() {
    for (; frame < frames(); frame += kWhisperWindow) {
      const std::span<const float> rest = samples.subspan(samples_done());
      if (!is_silent(rest.first(std::min(std::ssize(rest), kWindowSamples)))) return true;
    }
    spectrogram = {};
    return false;
  }

  /// Writes [bands, kWhisperWindow].
  void copy_window(int64_t bands, float* to) {
    if (!spectrogram && std::ssize(samples) >= kWindowSamples)
      spectrogram = log_mel(samples, bands);
    if (!spectrogram) {
      std::vector<float> padded(samples.begin(), samples.end());
      padded.resize(kWindowSamples);
      spectrogram = log_mel(padded, bands);
    }
    for (int64_t band = 0; band < bands; ++band, to += kWhisperWindow) {
      const float* from = spectrogram.values<float>().data() + band * frames() + frame;
      std::fill(std::copy_n(from, window_frames(), to), to + kWhisperWindow, 0.F);
    }
  }
};

/// One window's sequence in a batch.
struct Row {
  std::vector<int64_t> prompt;  ///< what follows the start token
  std::vector<int64_t> said;
  bool ended = false;
  bool in_doubt = false;       ///< the window may hold no speech
  double log_probability = 0;  ///< of the tokens, summed only while in doubt

  bool is_made_up() const {
    return in_doubt && !WhisperRules::is_confident(log_probability / (std::ssize(said) + 1));
  }
};

class Whisper final : public Transcriber {
 public:
  Whisper(const ModelFolder& folder, const TranscribeOptions& options,
          const std::shared_ptr<Backend>& backend, const CompileOptions& compile)
      : options_(options),
        rules_(
            WhisperRules::load(folder.need("generation_config.json", "Whisper's special tokens"))),
        texts_(folder),
        generator_(GenerativeNetworks::load(folder), backend, compile) {
    const std::filesystem::path path = folder.need("config.json", "the sizes of the model");
    const Json config = Json::load(path);
    reading(path.string() + " as Whisper's", [&] {
      bands_ = config["num_mel_bins"].integer();
      most_tokens_ = config["max_target_positions"].integer();
      if (bands_ < 1 || bands_ > 1024) fail("there cannot be {} mel bins", bands_);
    });
    if (!generator_.has_encoder())
      fail("{} is not Whisper: it has no encoder", folder.path().string());
    fixed_batch_ = generator_.fixed_batch();
    check_language();
  }

  int64_t sample_rate() const override { return kLogMelRate; }

  std::vector<Transcript> transcribe(std::vector<Recording> recordings,
                                     const Progress& progress) override {
    std::vector<Transcript> transcripts(recordings.size(), {.language = options_.language});
    std::vector<Stretch> stretches = stretches_of(recordings);
    while (true) {
      std::vector<Stretch*> batch;
      int64_t done = 0;
      for (Stretch& stretch : stretches) {
        const bool has_room = std::ssize(batch) < fixed_batch_.value_or(options_.batch);
        if (has_room && stretch.find_sound()) batch.push_back(&stretch);
        done += stretch.samples_done();
      }
      if (batch.empty()) break;
      progress(seconds_of(done));
      advance(batch, decode(batch, transcripts));
    }
    for (const Stretch& stretch : stretches) write_down(stretch, transcripts[stretch.recording]);
    for (Transcript& transcript : transcripts) {
      transcript.text = std::string(trimmed(transcript.text, kBlanks));
    }
    return transcripts;
  }

 private:
  void check_language() {
    std::string& language = options_.language = lower_case(options_.language);
    if (rules_.languages.empty()) {
      if (options_.translate || (!language.empty() && language != "en")) {
        fail("this model knows only English; other languages need a multilingual Whisper");
      }
      language = "en";
    } else if (!language.empty() && !rules_.languages.contains(language)) {
      fail("the model has no language \"{}\"; expected one of {}", language,
           join(rules_.languages, ", ", [](const auto& entry) { return entry.first; }));
    }
  }

  std::vector<Stretch> stretches_of(const std::vector<Recording>& recordings) const {
    std::vector<Stretch> stretches;
    for (size_t i = 0; i < recordings.size(); ++i) {
      const std::span<const float> all = recordings[i];
      const bool timestamps = options_.timestamps || std::ssize(all) / kLogMelHop > kWhisperWindow;
      int64_t first = 0;
      for (const int64_t end :
           cut_at_pauses(all, kLogMelRate, options_.chunked ? kWindowSamples : std::ssize(all))) {
        stretches.push_back({i, first, all.subspan(first, end - first), timestamps});
        first = end;
      }
    }
    return stretches;
  }

  Tensor features_of(const std::vector<Stretch*>& batch) const {
    const int64_t rows = fixed_batch_.value_or(std::ssize(batch));
    const Tensor features = Tensor::full({DType::F32, {rows, bands_, kWhisperWindow}}, 0);
    float* to = features.values<float>().data();
    for (Stretch* stretch : batch) {
      stretch->copy_window(bands_, to);
      to += bands_ * kWhisperWindow;
    }
    return features;
  }

  /// A recording's first window settles its language, from the scores that follow the start token.
  std::vector<int64_t> prompt_for(const Stretch& stretch, std::span<const float> scores,
                                  std::string& language) const {
    std::vector<int64_t> prompt;
    if (!rules_.languages.empty()) {
      if (language.empty()) language = rules_.likeliest_language(scores);
      prompt = {rules_.languages.at(language),
                rules_.tasks.at(options_.translate ? "translate" : "transcribe")};
    }
    if (!stretch.timestamps) prompt.push_back(rules_.no_timestamps);
    return prompt;
  }

  std::vector<Row> decode(const std::vector<Stretch*>& batch,
                          std::vector<Transcript>& transcripts) {
    const Tensor features = features_of(batch);
    // A row that has ended, or that only fills a fixed batch, goes on with its last token.
    std::vector<int64_t> tokens(features.shape()[0], rules_.start);
    Tensor scores = generator_.start(Tensor::of({std::ssize(tokens), 1}, tokens), features);
    const int64_t vocabulary = scores.shape()[1];
    rules_.expect_vocabulary(vocabulary);
    const auto scores_of = [&](size_t row) {
      return scores.values<float>().subspan(row * vocabulary, vocabulary);
    };
    std::vector<Row> rows;
    for (size_t i = 0; i < batch.size(); ++i) {
      rows.push_back(
          {prompt_for(*batch[i], scores_of(i), transcripts[batch[i]->recording].language)});
      rows.back().in_doubt = rules_.doubts_speech(scores_of(i));
    }
    for (size_t step = 0;; ++step) {
      for (size_t i = 0; i < rows.size(); ++i) {
        Row& row = rows[i];
        if (step < row.prompt.size()) {
          tokens[i] = row.prompt[step];
        } else if (!row.ended) {
          tokens[i] = rules_.choose(scores_of(i), row.said, batch[i]->timestamps);
          if (row.in_doubt) row.log_probability += log_probability(scores_of(i), tokens[i]);
          row.ended = tokens[i] == rules_.end;
          if (!row.ended) row.said.push_back(tokens[i]);
        }
      }
      const bool is_full = generator_.length() + 1 >= most_tokens_;
      if (is_full || std::ranges::all_of(rows, &Row::ended)) return rows;
      scores = generator_.next(tokens);
    }
  }

  void advance(const std::vector<Stretch*>& batch, const std::vector<Row>& rows) const {
    for (size_t i = 0; i < batch.size(); ++i) {
      Stretch& stretch = *batch[i];
      if (rows[i].is_made_up()) {
        stretch.frame += stretch.window_frames();
        continue;
      }
      std::vector<Phrase> phrases;
      const int64_t heard = rules_.read_phrases(rows[i].said, stretch.window_frames(), phrases);
      for (Phrase& phrase : phrases) {
        stretch.phrases.push_back(
            {stretch.frame + phrase.start, stretch.frame + phrase.end, std::move(phrase.tokens)});
      }
      stretch.frame += heard;
    }
  }

  void write_down(const Stretch& stretch, Transcript& transcript) const {
    std::vector<int64_t> tokens;
    for (const Phrase& phrase : stretch.phrases) {
      tokens.insert(tokens.end(), phrase.tokens.begin(), phrase.tokens.end());
      std::string text(trimmed(texts_.decode(phrase.tokens), kBlanks));
      if (text.empty()) continue;
      transcript.segments.push_back(
          {stretch.time_of(phrase.start), stretch.time_of(phrase.end), std::move(text)});
    }
    transcript.text += texts_.decode(tokens);
  }

  TranscribeOptions options_;
  WhisperRules rules_;
  TokenTexts texts_;
  Generator generator_;
  std::optional<int64_t> fixed_batch_;
  int64_t bands_ = 0;
  int64_t most_tokens_ = 0;  ///< in a sequence, with its prompt
};

}  // namespace

std::unique_ptr<Transcriber> whisper_transcriber(const ModelFolder& folder,
                                                 const TranscribeOptions& options,
                                                 const std::shared_ptr<Backend>& backend,
                                                 const CompileOptions& compile) {
  return std::make_unique<Whisper>(folder, options, backend, compile);
}

}  // namespace netlap
