#include "models/audio/wave_file.h"

#include <algorithm>
#include <cmath>

#include "models/files/file_kind.h"
#include "models/files/json.h"
#include "runtime/base/file.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr int64_t kSampleBytes = 2;
/// A WAV file states its size in 32 bits.
constexpr int64_t kMostSamples = (UINT32_MAX - 44) / kSampleBytes;

std::string little_endian(int64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> (8 * i));
  return text;
}

std::string chunk(const char* name, const std::string& content) {
  return name + little_endian(std::ssize(content), 4) + content;
}

std::string pcm_samples(const Tensor& waveform, const std::string& name) {
  std::string bytes;
  int64_t clipped = 0;
  for (const float sample : waveform.to_vector<float>()) {
    if (!std::isfinite(sample)) fail("cannot write {}: a sample is NaN or infinite", name);
    if (std::abs(sample) > 1) ++clipped;
    bytes += little_endian(std::lround(std::clamp(sample * 32768, -32768.F, 32767.F)), 2);
  }
  if (clipped > 0) {
    notice(fmt::format("{} of the {} samples in {} were outside [-1, 1], and are clipped", clipped,
                       waveform.count(), name));
  }
  return bytes;
}

}  // namespace

void write_wave(const std::filesystem::path& path, const Tensor& waveform, int64_t rate) {
  if (!is_float(waveform.dtype()) || std::ranges::count(waveform.shape(), waveform.count()) == 0 ||
      waveform.count() > kMostSamples) {
    fail("{} needs one waveform, such as f32[1,samples], but the output is {}", path.string(),
         to_string(waveform.type()));
  }
  const std::string pcm_mono = little_endian(1, 2) + little_endian(1, 2);
  const std::string format = pcm_mono + little_endian(rate, 4) +
                             little_endian(rate * kSampleBytes, 4) +
                             little_endian(kSampleBytes, 2) + little_endian(8 * kSampleBytes, 2);
  write_file(path, chunk("RIFF", "WAVE" + chunk("fmt ", format) +
                                     chunk("data", pcm_samples(waveform, path.string()))));
}

std::optional<int64_t> synthesis_rate(const std::filesystem::path& model) {
  namespace fs = std::filesystem;
  for (const fs::path& path :
       {fs::path(model.string() + ".json"), model.parent_path() / "config.json"}) {
    if (std::error_code ignored; !fs::is_regular_file(path, ignored)) continue;
    const Json config = Json::load(path);
    const Json stated = config.get("audio", {}).get("sample_rate", config.get("sampling_rate", {}));
    if (stated.is_null()) continue;
    return reading(path.string(), [&] {
      const int64_t rate = stated.integer();
      if (rate <= 0 || rate > INT32_MAX / kSampleBytes) fail("{} is no sample rate", rate);
      return rate;
    });
  }
  return std::nullopt;
}

}  // namespace netlap
