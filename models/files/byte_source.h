#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace netlap {

/// Of a data set, an array of at most this size is held in memory.
constexpr int64_t kLargestHeldArray = 64 << 20;

/// Bytes in a file or in memory, which any thread can read at any offset. A file is not mapped, so
/// its pages do not count as the process's memory, and one that is cut short gives an error instead
/// of a signal. It stays open, so it may be replaced meanwhile.
class ByteSource {
 public:
  ByteSource() = default;
  /// A pipe is read whole.
  static ByteSource open(const std::filesystem::path& path);
  static ByteSource owning(std::string bytes);
  /// Without an `owner`, the bytes must outlive it.
  static ByteSource viewing(std::string_view bytes, std::shared_ptr<const void> owner = nullptr);

  int64_t size() const { return size_; }
  /// The range must lie within the source. Throws an InputError that names the file.
  void read(int64_t offset, void* to, int64_t bytes) const;
  /// Shorter if the source ends before.
  std::string text(int64_t offset, int64_t bytes) const;
  ByteSource part(int64_t offset, int64_t bytes) const;

 private:
  friend class Spool;
  using Read = std::function<void(int64_t offset, void* to, int64_t bytes)>;
  ByteSource(Read read, int64_t size) : read_(std::move(read)), size_(size) {}

  Read read_;
  int64_t offset_ = 0;
  int64_t size_ = 0;
};

/// Collects bytes as they are unpacked: in memory, or in a file without a name in $TMPDIR.
class Spool {
 public:
  explicit Spool(bool on_disk);

  /// Throws an InputError if the disk is full.
  void append(std::string_view bytes);
  int64_t size() const { return size_; }
  ByteSource finish() &&;

 private:
  std::string held_;
  std::string folder_;
  std::shared_ptr<std::FILE> file_;
  int64_t size_ = 0;
};

}  // namespace netlap
