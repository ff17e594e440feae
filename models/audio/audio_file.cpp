#include "models/audio/audio_file.h"

#include <dlfcn.h>
#include <sndfile.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <memory>
#include <numeric>

#include "models/audio/resample.h"
#include "models/files/file_kind.h"
#include "runtime/base/planned_outputs.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr int64_t kLowestRate = 1000;
constexpr int64_t kHighestRate = 384000;
constexpr int64_t kMostSeconds = 3600;

/// Loaded on first use, so that the program starts on machines that lack it.
struct Library {
  decltype(&sf_open) open = find<decltype(sf_open)>("sf_open");
  decltype(&sf_close) close = find<decltype(sf_close)>("sf_close");
  decltype(&sf_readf_float) read = find<decltype(sf_readf_float)>("sf_readf_float");
  decltype(&sf_error) error = find<decltype(sf_error)>("sf_error");
  decltype(&sf_strerror) describe = find<decltype(sf_strerror)>("sf_strerror");

  template <class Function>
  static Function* find(const char* name) {
    static void* const handle = dlopen("libsndfile.so.1", RTLD_NOW | RTLD_LOCAL);
    void* symbol = handle != nullptr ? dlsym(handle, name) : nullptr;
    if (symbol == nullptr) {
      fail("audio files need libsndfile.so.1, which is not installed (on Debian: libsndfile1)");
    }
    return reinterpret_cast<Function*>(symbol);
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
  explicit AudioFile(const std::filesystem::path& path)
      : name_(path.string()),
        file_(library().open(path.c_str(), SFM_READ, &info_), library().close) {
    PlannedOutputs::expect_spared(path);
    if (!file_) reject();
    expect_rate(rate(), "the sample rate of " + name_);
  }

  int64_t rate() const { return info_.samplerate; }

  int64_t length() {
    // A file that was written as a stream does not say.
    if (info_.frames == SF_COUNT_MAX) return std::ssize(read_mono());
    expect_length(info_.frames);
    return info_.frames;
  }

  /// Grows with what is decoded, since a header can claim any length.
  std::vector<float> read_mono() {
    constexpr int64_t kFrames = 4096;
    const int channels = info_.channels;
    std::vector<float> block(kFrames * channels);
    std::vector<float> mono;
    while (const int64_t count = read(block.data(), kFrames)) {
      for (auto frame = block.begin(); frame < block.begin() + count * channels;
           frame += channels) {
        mono.push_back(
            static_cast<float>(std::accumulate(frame, frame + channels, 0.0) / channels));
        if (!std::isfinite(mono.back())) fail("{} holds a sample that is not a number", name_);
      }
      expect_length(std::ssize(mono));
    }
    expect_length(std::ssize(mono));
    return mono;
  }

 private:
  int64_t read(float* block, int64_t frames) {
    const int64_t count = library().read(file_.get(), block, frames);
    if (library().error(file_.get()) != SF_ERR_NO_ERROR) {
      fail("{} is damaged: {}", name_, library().describe(file_.get()));
    }
    return std::max<int64_t>(count, 0);
  }

  void expect_length(int64_t frames) const {
    if (frames <= 0) fail("{} holds no sound", name_);
    if (frames > kMostSeconds * rate()) fail("{} is longer than an hour; cut it up", name_);
  }

  [[noreturn]] void reject() const {
    const std::string reason = library().describe(nullptr);
    if (std::error_code ignored; std::filesystem::is_regular_file(name_, ignored)) {
      std::ifstream stream(name_, std::ios::binary);
      std::array<char, 512> start{};
      if (stream)
        reject_placeholder(
            {start.data(), static_cast<size_t>(stream.readsome(start.data(), start.size()))},
            name_);
    }
    fail("cannot read {} as audio: {}", name_, reason);
  }

  std::string name_;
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

std::vector<float> read_audio(const std::filesystem::path& path, int64_t rate) {
  expect_rate(rate, "the model's sample rate");
  AudioFile file(path);
  return resample(file.read_mono(), file.rate(), rate);
}

int64_t audio_length(const std::filesystem::path& path, int64_t rate) {
  expect_rate(rate, "the model's sample rate");
  AudioFile file(path);
  return ceil_div(file.length() * rate, file.rate());
}

}  // namespace netlap
