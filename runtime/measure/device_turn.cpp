#include "runtime/measure/device_turn.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

thread_local bool has_turn = false;
thread_local double waited = 0;

}  // namespace

DeviceTurn::DeviceTurn() {
  const char* path = std::getenv("NETLAP_LOCK");
  if (has_turn || path == nullptr || *path == '\0') return;
  file_ = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0666);
  if (file_ < 0) fail("NETLAP_LOCK: cannot open \"{}\": {}", path, std::strerror(errno));
  const Stopwatch watch;
  while (flock(file_, LOCK_EX) != 0 && errno == EINTR) {
  }
  waited += watch.seconds();
  has_turn = true;
}

DeviceTurn::~DeviceTurn() {
  if (file_ < 0) return;
  close(file_);
  has_turn = false;
}

double DeviceTurn::seconds_waited() { return waited; }

}  // namespace netlap
