#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>

namespace netlap {

/// An MP3 file, read with libmpg123 itself. libsndfile (1.2.0) uses that library too, but guesses
/// the length of a file that has no Xing header, and stops reading there.
class MpegStream {
 public:
  /// `rate` and `channels` are those of the first frame.
  MpegStream(const std::filesystem::path& path, int64_t rate, int channels);
  ~MpegStream();

  /// The next frame's samples, with the channels interleaved; false at the end. Throws an
  /// InputError if the file is cut short or damaged.
  bool decode(std::span<const float>& samples);

  /// The number of samples a channel, counted without decoding them; nothing if only decoding can
  /// tell, as for files that were joined. It uses up the stream, and throws as `decode` does.
  std::optional<int64_t> count();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace netlap
