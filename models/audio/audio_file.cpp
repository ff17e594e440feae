#include "models/audio/audio_file.h"

#include <sndfile.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <memory>
#include <numeric>

#include "models/audio/audio_library.h"
#include "models/audio/containers.h"
#include "models/audio/mpeg_stream.h"
#include "models/audio/resample.h"
#include "models/files/file_kind.h"
#include "runtime/base/planned_outputs.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr int64_t kLowestRate = 1000;
constexpr int64_t kHighestRate = 384000;

struct Library {
  decltype(&sf_open) open = find<decltype(sf_open)>("sf_open");
  decltype(&sf_close) close = find<decltype(sf_close)>("sf_close");
  decltype(&sf_readf_float) read = find<decltype(sf_readf_float)>("sf_readf_float");
  decltype(&sf_error) error = find<decltype(sf_error)>("sf_error");
  decltype(&sf_strerror) describe = find<decltype(sf_strerror)>("sf_strerror");

  template <class Function>
  static Function* find(const char* name) {
    return find_in_audio_library<Function>("libsndfile.so.1", "libsndfile1", name);
  }
};

const Library& library() {
  static const Library loaded;
  return loaded;
}

void expect_rate(int64_t rate, const std::string& whose) {
  if (rate < kLowestRate || rate > kHighestRate) {
    fail("{} must be {} to {} Hz, but is {}", whose, kLowestRate, kHighestRate, rate);
  }
}

class AudioFile {
 public:
  AudioFile(const std::filesystem::path& path, int64_t most_hours)
      : name_(path.string()),
        most_hours_(most_hours),
        file_(library().open(path.c_str(), SFM_READ, &info_), library().close) {
    PlannedOutputs::expect_spared(path);
    if (!file_) reject();
    expect_rate(rate(), "the sample rate of " + name_);
    expect_whole_container(path, info_.frames);
    if (info_.frames <= 0 && !is_mpeg()) expect_length(0);
  }

  int64_t rate() const { return info_.samplerate; }

  int64_t length() {
    const std::optional<int64_t> frames = is_mpeg() ? open_mpeg().count() : stated_length();
    if (!frames) return std::ssize(read_mono(rate()));
    expect_length(*frames);
    return *frames;
  }

  /// Grows with what is decoded, since a header can claim any length.
  std::vector<float> read_mono(int64_t wanted_rate) {
    Resampler mono(rate(), wanted_rate);
    if (is_mpeg()) {
      MpegStream stream = open_mpeg();
      for (std::span<const float> block; stream.decode(block);) append_mean(block, mono);
    } else {
      constexpr int64_t kFrames = 4096;
      std::vector<float> block(kFrames * info_.channels);
      while (const int64_t count = read(block.data(), kFrames)) {
        append_mean(std::span(block).first(count * info_.channels), mono);
      }
      expect_stated_length(mono.appended());
    }
    expect_length(mono.appended());
    return std::move(mono).finish();
  }

 private:
  bool is_mpeg() const {
    // SF_FORMAT_MPEG_LAYER_I to III, which headers before libsndfile 1.1 lack.
    const int codec = info_.format & SF_FORMAT_SUBMASK;
    return codec >= 0x80 && codec <= 0x82;
  }

  MpegStream open_mpeg() const { return {name_, rate(), info_.channels}; }

  /// A file that was written as a stream states none.
  std::optional<int64_t> stated_length() const {
    return info_.frames == SF_COUNT_MAX ? std::nullopt : std::optional<int64_t>(info_.frames);
  }

  void expect_stated_length(int64_t decoded) const {
    // FLAC counts its samples. For other codecs the count is derived, and may be off by a block.
    constexpr int64_t kLongestBlock = 4096;
    const bool is_exact = (info_.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_FLAC;
    if (stated_length().value_or(0) - decoded <= (is_exact ? 0 : kLongestBlock)) return;
    fail("{} is cut short or damaged: it holds {} of the {} samples that its header states", name_,
         decoded, info_.frames);
  }

  /// `block` has the channels interleaved.
  void append_mean(std::span<const float> block, Resampler& sound) const {
    const int channels = info_.channels;
    std::vector<float> mono;
    mono.reserve(block.size() / channels);
    for (auto frame = block.begin(); frame < block.end(); frame += channels) {
      mono.push_back(static_cast<float>(std::accumulate(frame, frame + channels, 0.0) / channels));
      if (!std::isfinite(mono.back())) fail("{} holds a sample that is not a number", name_);
    }
    sound.append(mono);
    if (!mono.empty()) expect_length(sound.appended());
  }

  int64_t read(float* block, int64_t frames) {
    const int64_t count = library().read(file_.get(), block, frames);
    if (library().error(file_.get()) != SF_ERR_NO_ERROR) {
      fail("{} is cut short or damaged: {}", name_, library().describe(file_.get()));
    }
    return std::max<int64_t>(count, 0);
  }

  void expect_length(int64_t frames) const {
    if (frames <= 0) fail("{} holds no sound", name_);
    if (frames <= most_hours_ * 3600 * rate()) return;
    fail("{} is longer than {}; cut it up", name_,
         most_hours_ == 1 ? "an hour" : fmt::format("{} hours", most_hours_));
  }

  [[noreturn]] void reject() const {
    const std::string reason = library().describe(nullptr);
    const bool is_unknown = library().error(nullptr) == SF_ERR_UNRECOGNISED_FORMAT;
    std::error_code ignored;
    if (std::filesystem::is_directory(name_, ignored))
      fail("{} is a folder, not an audio file", name_);
    if (std::filesystem::is_regular_file(name_, ignored)) {
      std::ifstream stream(name_, std::ios::binary);
      std::array<char, 512> start{};
      if (stream)
        reject_placeholder(
            {start.data(), static_cast<size_t>(stream.readsome(start.data(), start.size()))},
            name_);
    }
    expect_whole_container(name_, INT64_MAX);
    fail("cannot read {} as audio: {}{}", name_, reason,
         is_unknown ? " Convert it to WAV, FLAC, Ogg or MP3, for instance with ffmpeg." : "");
  }

  std::string name_;
  int64_t most_hours_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, decltype(&sf_close)> file_;
};

}  // namespace

bool is_audio_file(const std::filesystem::path& path) {
  constexpr std::array<std::string_view, 13> kExtensions = {
      ".wav",  ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif",
      ".aiff", ".au",   ".caf", ".sph", ".w64",  ".rf64"};
  return std::ranges::find(kExtensions, extension_of(path)) != kExtensions.end();
}

std::vector<float> read_audio(const std::filesystem::path& path, int64_t rate, int64_t most_hours) {
  expect_rate(rate, "the model's sample rate");
  return AudioFile(path, most_hours).read_mono(rate);
}

int64_t audio_length(const std::filesystem::path& path, int64_t rate) {
  expect_rate(rate, "the model's sample rate");
  AudioFile file(path, 1);
  return ceil_div(file.length() * rate, file.rate());
}

}  // namespace netlap
