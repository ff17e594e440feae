#include "models/files/byte_source.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "runtime/base/file.h"
#include "runtime/base/planned_outputs.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

auto reader_of(std::shared_ptr<std::FILE> file, std::string name) {
  return [file = std::move(file), name = std::move(name)](int64_t offset, void* to, int64_t bytes) {
    for (int64_t done = 0; done < bytes;) {
      const ssize_t got =
          pread(fileno(file.get()), static_cast<char*>(to) + done, bytes - done, offset + done);
      if (got == 0) fail("cannot read {}: it was cut short", name);
      if (got < 0 && errno != EINTR) fail("cannot read {}: {}", name, last_error());
      done += std::max<ssize_t>(got, 0);
    }
  };
}

[[noreturn]] void fail_to_unpack(const std::string& folder) {
  fail("it cannot be unpacked into {}: {}; set TMPDIR to another folder", folder, last_error());
}

}  // namespace

ByteSource ByteSource::open(const std::filesystem::path& path) {
  std::error_code error;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path, error));
  // For anything but a pipe that has no size, read_file names the cause.
  if (error) return owning(read_file(path));
  PlannedOutputs::expect_spared(path);
  std::FILE* file = std::fopen(path.c_str(), "rbe");
  if (file == nullptr) fail("cannot read {}: {}", path.string(), last_error());
  return {reader_of({file, std::fclose}, path.string()), size};
}

ByteSource ByteSource::owning(std::string bytes) {
  const auto held = std::make_shared<const std::string>(std::move(bytes));
  return viewing(*held, held);
}

ByteSource ByteSource::viewing(std::string_view bytes, std::shared_ptr<const void> owner) {
  const auto read = [bytes, owner = std::move(owner)](int64_t offset, void* to, int64_t count) {
    bytes.copy(static_cast<char*>(to), count, offset);
  };
  return {read, std::ssize(bytes)};
}

void ByteSource::read(int64_t offset, void* to, int64_t bytes) const {
  if (bytes > 0) read_(offset_ + offset, to, bytes);
}

std::string ByteSource::text(int64_t offset, int64_t bytes) const {
  std::string text(std::max<int64_t>(std::min(bytes, size_ - offset), 0), '\0');
  read(offset, text.data(), std::ssize(text));
  return text;
}

ByteSource ByteSource::part(int64_t offset, int64_t bytes) const {
  ByteSource part(read_, bytes);
  part.offset_ = offset_ + offset;
  return part;
}

Spool::Spool(bool on_disk) {
  if (!on_disk) return;
  // /tmp is often in memory.
  const char* chosen = std::getenv("TMPDIR");
  folder_ = chosen != nullptr ? chosen : "/var/tmp";
  std::string name = folder_ + "/netlap-XXXXXX";
  const int descriptor = mkstemp(name.data());
  if (descriptor < 0) fail_to_unpack(folder_);
  unlink(name.c_str());
  file_ = {fdopen(descriptor, "w+b"), std::fclose};
}

void Spool::append(std::string_view bytes) {
  size_ += std::ssize(bytes);
  if (!file_) {
    held_ += bytes;
  } else if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) {
    fail_to_unpack(folder_);
  }
}

ByteSource Spool::finish() && {
  if (!file_) return ByteSource::owning(std::move(held_));
  if (std::fflush(file_.get()) != 0) fail_to_unpack(folder_);
  return {reader_of(file_, "a temporary file in " + folder_), size_};
}

}  // namespace netlap
