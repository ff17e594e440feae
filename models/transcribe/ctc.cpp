// A CTC model hears a clip whole. Attention's cost grows with the square of the length, so a longer
// recording is heard in overlapping windows, each of which keeps only the frames of its middle.
#include <algorithm>

#include "models/audio/audio_input.h"
#include "models/audio/vocabulary.h"
#include "models/files/input_sizes.h"
#include "models/files/model_folder.h"
#include "models/generate/greedy.h"
#include "models/model.h"
#include "models/transcribe/transcriber.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr int64_t kWindowSeconds = 30;
/// At each end, a window gives up this part of its length, as in transformers' pipeline.
constexpr int64_t kContextParts = 6;
/// Shorter clips are padded, since the model's convolutions need some samples.
constexpr double kShortestSeconds = 0.1;

// A segment ends at a pause, or when it would outgrow a subtitle of two lines.
constexpr double kPauseSeconds = 0.5;
constexpr double kLongestSegmentSeconds = 7;
constexpr size_t kLongestSegmentBytes = 84;

struct Window {
  size_t recording = 0;
  int64_t offset = 0;  ///< of its first sample in the recording
  std::span<const float> samples;
  int64_t keep_from = 0;  ///< samples from its start
  int64_t keep_to = 0;
};

/// The best class of each frame of a recording.
struct Frames {
  std::vector<int64_t> classes;
  std::vector<double> times;  ///< at which each starts
  double step = 0;
};

void add_word(Segment word, std::vector<Segment>& segments) {
  Segment* last = segments.empty() ? nullptr : &segments.back();
  if (last == nullptr || word.start - last->end >= kPauseSeconds ||
      word.end - last->start > kLongestSegmentSeconds ||
      last->text.size() + word.text.size() >= kLongestSegmentBytes) {
    segments.push_back(std::move(word));
    return;
  }
  last->end = word.end;
  last->text += ' ' + word.text;
}

class Ctc final : public Transcriber {
 public:
  Ctc(const ModelFolder& folder, const TranscribeOptions& options,
      const std::shared_ptr<Backend>& backend, const CompileOptions& compile)
      : vocabulary_(Vocabulary::load(folder.need("vocab.json", "a CTC model's classes"))),
        model_(Network::load(folder.single_network()), backend, compile),
        batch_(options.batch) {
    if (!options.language.empty() || options.translate) {
      fail("only Whisper can be given a language or translate, and {} is a CTC model",
           model_.network().name());
    }
    if (const auto path = folder.find("preprocessor_config.json"))
      audio_ = AudioOptions::beside(*path);
    const Network& network = model_.network();
    if (!network.inputs().empty()) input_ = network.inputs()[0];
    const std::vector<Dimension> axes = input_.shape.value_or(std::vector<Dimension>(2));
    rank_ = std::ssize(axes);
    if (network.inputs().empty() || network.outputs().empty() || !is_float(input_.dtype) ||
        rank_ < 1 || rank_ > 3 || (rank_ == 3 && axes[1].size.value_or(0) != 1) ||
        axes.back().size == 0) {
      refuse_input(network, "a CTC model needs a waveform [batch, samples] as its first input");
    }
    fixed_batch_ = rank_ == 1 ? 1 : axes.front().size;
    fixed_length_ = axes.back().size;
    model_.set_lengths(Lengths::Varying);
  }

  int64_t sample_rate() const override { return audio_.rate; }

  std::vector<Transcript> transcribe(std::vector<Recording> recordings,
                                     const Progress& progress) override {
    const std::vector<Window> windows = windows_of(recordings);
    std::vector<Frames> frames(recordings.size());
    int64_t done = 0;
    for (std::span<const Window> rest = windows; !rest.empty();) {
      progress(seconds_of(done));
      // Padding would change the scores, so only windows of one length share a batch.
      int64_t count = 1;
      while (count < std::min(std::ssize(rest), fixed_batch_.value_or(batch_)) &&
             length_of(rest[count]) == length_of(rest[0])) {
        ++count;
      }
      const Tensor scores = score(rest.first(count));
      for (int64_t row = 0; row < count; ++row) {
        keep_frames(rest[row], scores, row, frames[rest[row].recording]);
        done += rest[row].keep_to - rest[row].keep_from;
      }
      rest = rest.subspan(count);
    }
    std::vector<Transcript> transcripts;
    for (const Frames& of_one : frames) transcripts.push_back(write_down(of_one));
    return transcripts;
  }

 private:
  double seconds_of(int64_t samples) const { return static_cast<double>(samples) / audio_.rate; }

  int64_t length_of(const Window& window) const {
    const auto shortest = static_cast<int64_t>(kShortestSeconds * audio_.rate);
    return fixed_length_.value_or(std::max(std::ssize(window.samples), shortest));
  }

  std::vector<Window> windows_of(const std::vector<Recording>& recordings) const {
    const int64_t length = fixed_length_.value_or(kWindowSeconds * audio_.rate);
    const int64_t context = length / kContextParts;
    std::vector<Window> windows;
    for (size_t i = 0; i < recordings.size(); ++i) {
      const std::span<const float> all = recordings[i];
      for (int64_t first = 0;; first += length - 2 * context) {
        const int64_t size = std::min(length, std::ssize(all) - first);
        const bool is_last = first + size == std::ssize(all);
        windows.push_back({i, first, all.subspan(first, size), first == 0 ? 0 : context,
                           is_last ? size : size - context});
        if (is_last) break;
      }
    }
    return windows;
  }

  /// f32 [batch, frames, classes].
  Tensor score(std::span<const Window> windows) {
    const int64_t rows = fixed_batch_.value_or(std::ssize(windows));
    const int64_t length = length_of(windows[0]);
    Shape shape(rank_, 1);
    shape.front() = rows;
    shape.back() = length;
    const Tensor waveforms = Tensor::full({DType::F32, shape}, 0);
    const Tensor mask = Tensor::full({DType::U8, {rows, length}}, 1);
    for (int64_t row = 0; row < std::ssize(windows); ++row) {
      const std::span<const float> samples = windows[row].samples;
      const std::span<float> to = waveforms.values<float>().subspan(row * length, samples.size());
      std::ranges::copy(samples, to.begin());
      if (audio_.normalize) normalize_waveform(to);
      if (!fixed_length_) continue;
      std::ranges::fill(mask.values<uint8_t>().subspan(row * length, length).subspan(to.size()), 0);
    }
    NamedTensors inputs = {{input_.name, waveforms.cast(input_.dtype)}};
    if (const Signature* wanted = find_input(model_.network(), "attention_mask")) {
      inputs[wanted->name] = mask.cast(wanted->dtype);
    }
    const std::string& output = model_.network().outputs()[0].name;
    Tensor scores = model_.step(inputs, {output}).download(output);
    if (rows == 1 && scores.rank() == 2)
      scores = scores.reshaped({1, scores.shape()[0], scores.shape()[1]});
    if (scores.rank() != 3 || scores.shape()[0] != rows || scores.count() == 0 ||
        scores.shape()[2] < vocabulary_.size()) {
      fail("a CTC model with this vocabulary gives scores [{},frames,{}], but \"{}\" is {}", rows,
           vocabulary_.size(), output, to_string(scores.type()));
    }
    return scores.cast(DType::F32);
  }

  void keep_frames(const Window& window, const Tensor& scores, int64_t row, Frames& frames) const {
    const int64_t count = scores.shape()[1];
    const int64_t classes = scores.shape()[2];
    const int64_t hop = std::max<int64_t>(length_of(window) / count, 1);
    const auto frame_at = [&](int64_t sample) { return std::min(ceil_div(sample, hop), count); };
    frames.step = seconds_of(hop);
    for (int64_t frame = frame_at(window.keep_from); frame < frame_at(window.keep_to); ++frame) {
      frames.classes.push_back(
          best_token(scores.values<float>().subspan((row * count + frame) * classes, classes)));
      frames.times.push_back(seconds_of(window.offset) + frame * frames.step);
    }
  }

  Transcript write_down(const Frames& frames) const {
    Transcript transcript{.text = vocabulary_.decode(frames.classes)};
    for (const Vocabulary::Word& word : vocabulary_.words(frames.classes)) {
      add_word({frames.times[word.first], frames.times[word.last] + frames.step, word.text},
               transcript.segments);
    }
    return transcript;
  }

  Vocabulary vocabulary_;
  Model model_;
  int64_t batch_;
  AudioOptions audio_;
  Signature input_;
  int64_t rank_ = 0;
  std::optional<int64_t> fixed_batch_;
  std::optional<int64_t> fixed_length_;
};

}  // namespace

std::unique_ptr<Transcriber> ctc_transcriber(const ModelFolder& folder,
                                             const TranscribeOptions& options,
                                             const std::shared_ptr<Backend>& backend,
                                             const CompileOptions& compile) {
  return std::make_unique<Ctc>(folder, options, backend, compile);
}

}  // namespace netlap
