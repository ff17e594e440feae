#include "models/audio/audio_input.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "models/audio/audio_file.h"
#include "models/audio/log_mel.h"
#include "models/files/json.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr int64_t kMostSamples = int64_t{1} << 28;

/// Cuts the clip down to `length`, and says so.
void cut(std::vector<float>& samples, int64_t length, int64_t rate,
         const std::filesystem::path& path) {
  if (std::ssize(samples) <= length) return;
  const auto seconds = [&](int64_t count) { return static_cast<double>(count) / rate; };
  notice(fmt::format("{} lasts {:.2f} s, but the model takes {:.2f} s; the rest is left out",
                     path.string(), seconds(std::ssize(samples)), seconds(length)));
  samples.resize(length);
}

Tensor waveform(const std::filesystem::path& path, const std::vector<Dimension>& axes,
                const AudioOptions& options) {
  std::vector<float> samples = read_audio(path, options.rate);
  Shape shape(axes.size(), 1);
  shape.back() = axes.back().size.value_or(std::ssize(samples));
  cut(samples, shape.back(), options.rate, path);
  if (options.normalize) normalize_waveform(samples);
  samples.resize(shape.back());
  return Tensor::of(shape, samples);
}

Tensor spectrogram(const std::filesystem::path& path, int64_t bands, int64_t frames) {
  std::vector<float> samples = read_audio(path, kLogMelRate);
  cut(samples, frames * kLogMelHop, kLogMelRate, path);
  samples.resize(frames * kLogMelHop);
  return log_mel(samples, bands).reshaped({1, bands, frames});
}

}  // namespace

AudioOptions AudioOptions::beside(const std::filesystem::path& model) {
  const std::filesystem::path path = model.parent_path() / "preprocessor_config.json";
  AudioOptions options;
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return options;
  const Json config = Json::load(path);
  try {
    options.rate = config.get("sampling_rate", options.rate).integer();
    options.normalize = config.get("do_normalize", options.normalize).boolean();
  } catch (const InputError& error) {
    fail("{}: sampling_rate or do_normalize: {}", path.string(), error.what());
  }
  return options;
}

void normalize_waveform(std::span<float> samples) {
  const auto count = static_cast<double>(samples.size());
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
  double squares = 0;
  for (const float sample : samples) squares += (sample - mean) * (sample - mean);
  const double deviation = std::sqrt(squares / count + 1e-7);
  for (float& sample : samples) sample = static_cast<float>((sample - mean) / deviation);
}

Tensor audio_input(const std::filesystem::path& path, const Signature& input,
                   const AudioOptions& options) {
  const std::vector<Dimension> axes = input.shape.value_or(std::vector<Dimension>(2));
  const int64_t bands = axes.size() == 3 ? axes[1].size.value_or(1) : 1;
  const bool is_mel = bands == 80 || bands == 128;
  if (!is_float(input.dtype) || axes.empty() || axes.size() > 3 || (bands != 1 && !is_mel) ||
      axes.back().size.value_or(0) > kMostSamples / (is_mel ? kLogMelHop : 1)) {
    fail(
        "{} is audio, which needs a float input [batch, samples] or [batch, 80 or 128, frames], "
        "but \"{}\" is {}",
        path.string(), input.name, to_string(input));
  }
  const Tensor value = is_mel ? spectrogram(path, bands, axes[2].size.value_or(kWhisperWindow))
                              : waveform(path, axes, options);
  return value.cast(input.dtype);
}

}  // namespace netlap
