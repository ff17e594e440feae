#include "models/audio/mpeg_stream.h"

#include <mpg123.h>

#include "models/audio/audio_library.h"
#include "runtime/base/file.h"

namespace netlap {
namespace {

#define NETLAP_FIND(name)  \
  decltype(&::name) name = \
      find_in_audio_library<decltype(::name)>("libmpg123.so.0", "libmpg123-0", NETLAP_TEXT(name))
// The header renames some functions with macros.
#define NETLAP_TEXT(name) #name

struct Library {
  NETLAP_FIND(mpg123_new);
  NETLAP_FIND(mpg123_delete);
  NETLAP_FIND(mpg123_param);
  NETLAP_FIND(mpg123_format_none);
  NETLAP_FIND(mpg123_format);
  NETLAP_FIND(mpg123_open_feed);
  NETLAP_FIND(mpg123_feed);
  NETLAP_FIND(mpg123_framebyframe_next);
  NETLAP_FIND(mpg123_framebyframe_decode);
  NETLAP_FIND(mpg123_framepos);
  NETLAP_FIND(mpg123_framedata);
  NETLAP_FIND(mpg123_spf);
  NETLAP_FIND(mpg123_length);
  NETLAP_FIND(mpg123_strerror);
};

const Library& library() {
  static const Library loaded;
  return loaded;
}

}  // namespace

struct MpegStream::State {
  /// Moves to the next frame; false at the end.
  bool next() {
    const Library& mpg = library();
    const int status = mpg.mpg123_framebyframe_next(handle.get());
    if (status == MPG123_NEED_MORE || status == MPG123_DONE) {
      expect_whole();
      return false;
    }
    if (status != MPG123_OK && status != MPG123_NEW_FORMAT) reject();
    changed_format |= status == MPG123_NEW_FORMAT && end > 0;
    // Without a file to measure, the library gives a length only if a header states it.
    if (end == 0) stated = std::max<int64_t>(mpg.mpg123_length(handle.get()), 0);
    constexpr int64_t kFrameHeaderBytes = 4;
    size_t body = 0;
    mpg.mpg123_framedata(handle.get(), nullptr, nullptr, &body);
    end = mpg.mpg123_framepos(handle.get()) + kFrameHeaderBytes + static_cast<int64_t>(body);
    frame_samples = mpg.mpg123_spf(handle.get());
    framed += frame_samples;
    return true;
  }

  void expect_whole() const {
    // Some encoders count the frame that holds the header.
    if (framed + frame_samples < stated) {
      fail("{} is cut short: it holds {} of the {} samples that its header states", name, framed,
           stated);
    }
    // A tag may follow the last frame, but no tag starts with a frame's sync byte.
    if (end < std::ssize(content) && content[end] == '\xff') {
      fail("{} is cut short: it ends in the middle of a frame", name);
    }
  }

  [[noreturn]] void reject() const {
    fail("{} is damaged: {}", name, library().mpg123_strerror(handle.get()));
  }

  std::string name;
  std::string content;
  std::unique_ptr<mpg123_handle, void (*)(mpg123_handle*)> handle;
  int64_t stated = 0;  ///< the samples that a Xing header promises, or 0
  int64_t framed = 0;  ///< the samples in the frames so far, with the encoder's padding
  int64_t frame_samples = 0;
  bool changed_format = false;
  int64_t end = 0;  ///< of the last frame, in bytes
};

MpegStream::MpegStream(const std::filesystem::path& path, int64_t rate, int channels) {
  const Library& mpg = library();
  state_ = std::make_unique<State>(
      State{path.string(), read_file(path), {mpg.mpg123_new(nullptr, nullptr), mpg.mpg123_delete}});
  mpg123_handle* const handle = state_->handle.get();
  if (handle == nullptr) throw std::bad_alloc();
  // Frames of another rate or channel count are converted to this one format.
  mpg.mpg123_param(handle, MPG123_ADD_FLAGS, MPG123_QUIET | MPG123_GAPLESS, 0);
  mpg.mpg123_format_none(handle);
  const auto* bytes = reinterpret_cast<const unsigned char*>(state_->content.data());
  if (mpg.mpg123_format(handle, rate, channels, MPG123_ENC_FLOAT_32) != MPG123_OK ||
      mpg.mpg123_open_feed(handle) != MPG123_OK ||
      mpg.mpg123_feed(handle, bytes, state_->content.size()) != MPG123_OK) {
    state_->reject();
  }
}

MpegStream::~MpegStream() = default;

bool MpegStream::decode(std::span<const float>& samples) {
  if (!state_->next()) return false;
  unsigned char* data = nullptr;
  size_t bytes = 0;
  if (library().mpg123_framebyframe_decode(state_->handle.get(), nullptr, &data, &bytes) !=
      MPG123_OK) {
    state_->reject();
  }
  samples = {reinterpret_cast<const float*>(data), bytes / sizeof(float)};
  return true;
}

std::optional<int64_t> MpegStream::count() {
  while (state_->next()) {
  }
  const State& state = *state_;
  if (state.changed_format) return std::nullopt;
  if (state.stated == 0) return state.framed;
  // The encoder's delay and padding, which decoding removes, take less than this many frames.
  constexpr int64_t kMostPaddingFrames = 4;
  const int64_t padding = state.framed - state.stated;
  if (padding >= 0 && padding <= kMostPaddingFrames * state.frame_samples) return state.stated;
  return std::nullopt;
}

}  // namespace netlap
