#include "models/audio/containers.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <fstream>

#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// A program that writes to a pipe cannot go back to fill a size in, and leaves one of about 2 or 4
/// GiB. An hour of sound seldom takes as much.
constexpr uint64_t kUnknownSize = 0x7f000000;

/// How a format lays out its chunks: four letters, a size, and that many bytes.
struct Chunking {
  int64_t first = 0;
  int size_bytes = 4;
  bool big_endian = false;
  bool padded = true;  ///< to an even size
  std::string_view sound;
};

class Container {
 public:
  Container(const std::filesystem::path& path, int64_t size, int64_t frames)
      : file_(path, std::ios::binary), name_(path.string()), size_(size), frames_(frames) {}

  void expect_whole() {
    const std::string magic = bytes_at(0, 4);
    if (magic == "RIFF" || magic == "RIFX") check_chunks({12, 4, magic == "RIFX", true, "data"});
    if (magic == "RF64") check_chunks({12, 4, false, true, "data"}, number_at(28, 8, false));
    if (magic == "FORM") check_chunks({12, 4, true, true, "SSND"});
    if (magic == "caff") check_chunks({8, 8, true, false, "data"});
    if (magic == "riff") expect_bytes(0, number_at(16, 8, false));  // Wave64
    if (magic == ".snd" || magic == "dns.") {
      expect_bytes(number_at(4, 4, magic == ".snd"), number_at(8, 4, magic == ".snd"));
    }
    if (magic == "NIST") check_sphere();
    if (magic == "OggS") check_ogg();
  }

 private:
  /// Fewer if the file ends first.
  std::string bytes_at(int64_t offset, int64_t count) {
    std::string bytes(count, '\0');
    file_.clear();
    bytes.resize(file_.seekg(offset).read(bytes.data(), count).gcount());
    return bytes;
  }

  uint64_t number_at(int64_t offset, int count, bool big_endian) {
    std::string bytes = bytes_at(offset, count);
    if (!big_endian) std::ranges::reverse(bytes);
    uint64_t number = 0;
    for (const unsigned char byte : bytes) number = number << 8 | byte;
    return number;
  }

  void expect_bytes(uint64_t start, uint64_t bytes) const {
    const auto size = static_cast<uint64_t>(size_);
    if (bytes >= kUnknownSize || start + bytes <= size) return;
    // Some writers give the sound the size of the whole file, or of the chunk around all others.
    if (start > 0 && (bytes == size || bytes + 8 == size)) return;
    fail("{} is cut short: it has {} of the {} bytes that its header states", name_, size,
         start + bytes);
  }

  /// A recorder that was interrupted leaves the size that it wrote last, which may be zero. Only a
  /// chunk, a tag or zeros may follow the sound.
  void expect_no_more_sound(const Chunking& format, int64_t start, uint64_t bytes) {
    constexpr int64_t kMostStrayBytes = 256;
    if (bytes >= kUnknownSize || (bytes == 0 && frames_ > 0)) return;
    const int64_t end = start + static_cast<int64_t>(bytes);
    if (size_ - end <= kMostStrayBytes) return;
    const std::string rest = bytes_at(end, std::min<int64_t>(size_ - end, 1 << 20));
    const size_t first = rest.find_first_not_of('\0');
    if (first == std::string::npos) return;
    const std::string name = rest.substr(first, 4);
    const auto is_of_name = [](unsigned char c) {
      return std::isalnum(c) != 0 || c == ' ' || c == '_';
    };
    const int64_t next = end + static_cast<int64_t>(first);
    const bool is_chunk = std::ranges::all_of(name, is_of_name) &&
                          number_at(next + 4, format.size_bytes, format.big_endian) <=
                              static_cast<uint64_t>(size_ - next);
    if (is_chunk || name.starts_with("ID3") || name.starts_with("TAG") || name == "APET") return;
    fail(
        "{} has an unfinished header, as after an interrupted recording: it states {} bytes of "
        "sound, but {} follow; repair it, as with `sox --ignore-length`",
        name_, bytes, size_ - start);
  }

  /// `sound_bytes`, unless 0, overrides the size of the chunk of sound.
  void check_chunks(const Chunking& format, uint64_t sound_bytes = 0) {
    for (int64_t at = format.first; at + 4 + format.size_bytes <= size_;) {
      const bool is_sound = bytes_at(at, 4) == format.sound;
      const uint64_t bytes = number_at(at + 4, format.size_bytes, format.big_endian);
      at += 4 + format.size_bytes;
      if (is_sound) {
        expect_bytes(at, sound_bytes > 0 ? sound_bytes : bytes);
        expect_no_more_sound(format, at, sound_bytes > 0 ? sound_bytes : bytes);
      }
      if (is_sound || bytes >= kUnknownSize) return;
      at += static_cast<int64_t>(bytes + (format.padded ? bytes % 2 : 0));
    }
  }

  void check_sphere() {
    constexpr std::string_view kField = "sample_count -i ";
    const std::string header = bytes_at(0, 1024);
    const size_t at = header.find(kField);
    if (at == std::string::npos) return;
    const int64_t stated = std::strtoll(header.c_str() + at + kField.size(), nullptr, 10);
    if (frames_ >= stated) return;
    fail("{} is cut short: it holds {} of the {} samples that its header states", name_, frames_,
         stated);
  }

  /// Ogg states no length, but each page states its own, and the last of a stream has a flag.
  void check_ogg() {
    constexpr int64_t kHeaderBytes = 27;
    constexpr int kFirstPage = 2;
    constexpr int kLastPage = 4;
    bool has_ended = false;
    int64_t at = 0;
    while (at < size_) {
      const std::string header = bytes_at(at, kHeaderBytes);
      if (!std::string_view("OggS").starts_with(header.substr(0, 4))) break;
      at += kHeaderBytes;
      if (at > size_) break;
      if (has_ended && (header[5] & kFirstPage) != 0) {
        fail("{} is several Ogg files in a row, of which only the first can be read; convert it",
             name_);
      }
      has_ended = (header[5] & kLastPage) != 0;
      const int64_t segments = static_cast<unsigned char>(header.back());
      for (const unsigned char length : bytes_at(at, segments)) at += length;
      at += segments;
    }
    if (at > size_) fail("{} is cut short: it ends in the middle of a page", name_);
    if (!has_ended && at < size_) fail("{} is damaged after byte {}", name_, at);
    // Programs that record live often leave the flag out.
    if (!has_ended) notice(fmt::format("{} has no end mark, so it may be cut short", name_));
  }

  std::ifstream file_;
  std::string name_;
  int64_t size_;
  int64_t frames_;  ///< that the library found
};

}  // namespace

void expect_whole_container(const std::filesystem::path& path, int64_t frames) {
  std::error_code no_size;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path, no_size));
  if (!no_size) Container(path, size, frames).expect_whole();
}

}  // namespace netlap
