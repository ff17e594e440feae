#include "runtime/base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <random>
#include <system_error>

#include "runtime/base/file_writer.h"
#include "runtime/base/planned_outputs.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags) : fd_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }
  int get() const { return fd_; }

 private:
  int fd_;
};

[[noreturn]] void fail_on(std::string_view verb, const fs::path& path, int code) {
  fail("cannot {} {}: {}", verb, path.string(), std::generic_category().message(code));
}

bool write_all(int fd, std::string_view content) {
  while (!content.empty()) {
    const ssize_t written = write(fd, content.data(), content.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) content.remove_prefix(written);
  }
  return true;
}

/// A link is followed, so that the file it points to is replaced, or made, and not the link.
fs::path resolved(fs::path path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  for (int links = 0; links < kMostLinks; ++links) {
    const fs::path next = fs::read_symlink(path, error);
    if (error) break;
    path = path.parent_path() / next;
  }
  return path;
}

/// Renaming would replace even a file that its owner has made read-only.
void expect_replaceable(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) fail_on("write", path, EISDIR);
  if (!path.has_filename()) {
    fail("cannot write \"{}\": it is not the name of a file", path.string());
  }
  if (access(path.c_str(), W_OK) != 0 && errno != ENOENT) fail_on("write", path, errno);
}

/// A new file that is to take the place of another. While it is written it has no name, so a killed
/// process leaves nothing behind; only where that cannot be, as on NFS, it has a hidden one.
/// Failures set errno.
class Draft {
 public:
  explicit Draft(fs::path target) : target_(std::move(target)) {
    // The name is random, since processes in containers that share a folder can have equal ids.
    std::random_device random;
    const fs::path folder = target_.has_parent_path() ? target_.parent_path() : ".";
    hidden_ = folder / fmt::format(".netlap-{:08x}{:08x}.tmp", random(), random());
    file_.emplace(folder, O_WRONLY | O_TMPFILE);
    if (access(handle().c_str(), F_OK) != 0) {
      is_named_ = file_.emplace(hidden_, O_WRONLY | O_CREAT | O_EXCL).get() >= 0;
    }
    if (descriptor() < 0) return;
    // A private file must not become public by being replaced.
    struct stat status{};
    if (stat(target_.c_str(), &status) == 0) fchmod(descriptor(), status.st_mode & 0777);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    if (is_named_) unlink(hidden_.c_str());
  }

  /// Negative if the file could not be made.
  int descriptor() const { return file_->get(); }

  bool publish() {
    if (fsync(file_->get()) != 0) return false;
    if (!is_named_) {
      // A link cannot replace a file, so that takes the hidden name for a moment.
      if (link_as(target_)) return true;
      if (!link_as(hidden_)) return false;
    }
    is_named_ = rename(hidden_.c_str(), target_.c_str()) != 0;
    return !is_named_;
  }

 private:
  std::string handle() const { return fmt::format("/proc/self/fd/{}", file_->get()); }

  bool link_as(const fs::path& name) const {
    return linkat(AT_FDCWD, handle().c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
  }

  fs::path target_;
  fs::path hidden_;
  std::optional<Descriptor> file_;
  bool is_named_ = false;
};

}  // namespace

std::string read_file(const fs::path& path) {
  PlannedOutputs::expect_spared(path);
  const Descriptor file(path, O_RDONLY);
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) fail_on("read", path, errno);
  if (S_ISCHR(status.st_mode)) fail("cannot read {}: it is a device, not a file", path.string());
  std::string content(status.st_size + 1, '\0');
  for (size_t filled = 0;;) {
    if (filled == content.size()) content.resize(2 * filled + 4096);
    const ssize_t got = read(file.get(), content.data() + filled, content.size() - filled);
    if (got < 0 && errno != EINTR) fail_on("read", path, errno);
    if (got > 0) filled += got;
    if (got == 0) {
      content.resize(filled);
      return content;
    }
  }
}

bool is_special_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored) || path == "/dev/stdout" || path == "/dev/stderr" ||
         path.parent_path() == "/dev/fd";
}

struct FileWriter::State {
  fs::path path;
  std::optional<Descriptor> in_place;
  std::optional<Draft> draft;

  int descriptor() const { return draft ? draft->descriptor() : in_place->get(); }
};

FileWriter::FileWriter(fs::path path) : state_(std::make_unique<State>()) {
  State& state = *state_;
  state.path = std::move(path);
  if (is_special_file(state.path)) {
    state.in_place.emplace(state.path, O_WRONLY | O_APPEND);
  } else {
    expect_replaceable(state.path);
    state.draft.emplace(resolved(state.path));
  }
  if (state.descriptor() < 0) fail_on("write", state.path, errno);
}

FileWriter::~FileWriter() = default;

void FileWriter::write(std::string_view part) {
  if (!write_all(state_->descriptor(), part)) fail_on("write", state_->path, errno);
}

void FileWriter::commit() {
  if (state_->draft && !state_->draft->publish()) fail_on("write", state_->path, errno);
}

void write_file(const fs::path& path, std::string_view content) {
  FileWriter file(path);
  file.write(content);
  file.commit();
}

void check_writable(const fs::path& path) {
  expect_replaceable(path);
  // One byte shows a disk that is full already.
  if (!is_special_file(path)) FileWriter(path).write("-");
}

}  // namespace netlap
