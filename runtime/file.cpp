#include "runtime/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>

#include "runtime/text.h"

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

bool is_special(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

/// A link is followed, so that the file it points to is replaced and not the link.
fs::path resolved(const fs::path& path) {
  std::error_code error;
  const fs::path target = fs::weakly_canonical(path, error);
  return error ? path : target;
}

/// The name is random, since processes in containers that share a folder can have equal ids.
fs::path temporary_beside(const fs::path& target) {
  std::random_device random;
  return target.parent_path() / fmt::format(".netlap-{:08x}{:08x}.tmp", random(), random());
}

/// A private file must not become public by being replaced.
void copy_permissions(const fs::path& from, int fd) {
  struct stat status{};
  if (stat(from.c_str(), &status) == 0) fchmod(fd, status.st_mode & 0777);
}

}  // namespace

std::string read_file(const fs::path& path) {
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

void write_file(const fs::path& path, std::string_view content) {
  if (is_special(path)) {
    const Descriptor file(path, O_WRONLY);
    if (file.get() < 0 || !write_all(file.get(), content)) fail_on("write", path, errno);
    return;
  }
  const fs::path target = resolved(path);
  const fs::path temporary = temporary_beside(target);
  const Descriptor file(temporary, O_WRONLY | O_CREAT | O_EXCL);
  if (file.get() < 0) fail_on("write", path, errno);
  copy_permissions(target, file.get());
  if (!write_all(file.get(), content) || fsync(file.get()) != 0 ||
      rename(temporary.c_str(), target.c_str()) != 0) {
    const int code = errno;
    unlink(temporary.c_str());
    fail_on("write", path, code);
  }
}

void check_writable(const fs::path& path) {
  if (is_special(path)) return;
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) fail_on("write", path, EISDIR);
  if (!path.has_filename())
    fail("cannot write \"{}\": it is not the name of a file", path.string());
  const fs::path temporary = temporary_beside(resolved(path));
  const Descriptor file(temporary, O_WRONLY | O_CREAT);
  if (file.get() < 0) fail_on("write", path, errno);
  unlink(temporary.c_str());
}

}  // namespace netlap
