#include "tools/cli/interruptions.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>

namespace netlap {
namespace {

std::atomic<int> first_signal = 0;
std::atomic<int64_t> first_signal_ms = 0;

void note_signal(int number) {
  // A wrapper such as `timeout` or `make` delivers one request twice: directly, and to the group.
  constexpr int64_t kEchoMs = 250;
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  if (first_signal == 0) {
    first_signal_ms = now;
    first_signal = number;
  } else if (number == SIGINT && now - first_signal_ms > kEchoMs) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
}

/// Otherwise the next file to be opened, perhaps a checkpoint, would get what is printed.
void occupy_closed_descriptors() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

}  // namespace

void defer_interruptions() {
  occupy_closed_descriptors();
  std::signal(SIGPIPE, SIG_IGN);
  // Without SA_RESTART, a signal also ends the wait for a pipe that nobody reads.
  struct sigaction action{};
  action.sa_handler = note_signal;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  // Any other that is ignored, as under nohup, stays so.
  for (const int number : kInterruptions) {
    struct sigaction present{};
    sigaction(number, nullptr, &present);
    if (present.sa_handler == SIG_DFL) sigaction(number, &action, nullptr);
  }
}

int received_signal() { return first_signal; }

}  // namespace netlap
