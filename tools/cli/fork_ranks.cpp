#include "tools/cli/fork_ranks.h"

#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <map>
#include <system_error>

#include "runtime/base/text.h"
#include "tools/cli/interruptions.h"

namespace netlap {
namespace {

using Children = std::map<pid_t, int>;  ///< each one's rank

void kill_all(const Children& children) {
  for (const auto& [child, rank] : children) kill(child, SIGKILL);
  for (const auto& [child, rank] : children) waitpid(child, nullptr, 0);
}

/// `asked` is the last signal that was passed on.
Status end_early(const Children& others, int rank, int how, int asked) {
  kill_all(others);
  if (WIFEXITED(how)) return static_cast<Status>(WEXITSTATUS(how));  // It has said why.
  if (WTERMSIG(how) == asked) return static_cast<Status>(128 + asked);
  fail_device("rank {} died of signal {} ({}), so the others were stopped", rank, WTERMSIG(how),
              strsignal(WTERMSIG(how)));
}

Status supervise(Children children, const sigset_t& signals) {
  int asked = 0;
  while (!children.empty()) {
    int number = 0;
    sigwait(&signals, &number);
    if (number != SIGCHLD) {
      asked = number;
      for (const auto& [child, rank] : children) kill(child, number);
      continue;
    }
    for (const auto& [child, rank] : Children(children)) {
      int how = 0;
      if (waitpid(child, &how, WNOHANG) != child) continue;
      children.erase(child);
      if (how != 0) return end_early(children, rank, how, asked);
    }
  }
  return Status::Done;
}

}  // namespace

std::variant<int, Status> fork_ranks(int count) {
  sigset_t signals;
  sigset_t before;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  for (const int number : kInterruptions) sigaddset(&signals, number);
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, the children would leave no status.
  sigprocmask(SIG_BLOCK, &signals, &before);
  std::fflush(nullptr);
  Children children;
  for (int rank = 0; rank < count; ++rank) {
    const pid_t child = fork();
    if (child == 0) {
      // If this process is killed, the ranks save a checkpoint and end.
      prctl(PR_SET_PDEATHSIG, SIGTERM);
      sigprocmask(SIG_SETMASK, &before, nullptr);
      return rank;
    }
    if (child < 0) {
      const std::string reason = std::generic_category().message(errno);
      kill_all(children);
      fail_device("rank {} cannot be started: {}", rank, reason);
    }
    children[child] = rank;
  }
  return supervise(std::move(children), signals);
}

int free_port() {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof address;
  auto* general = reinterpret_cast<sockaddr*>(&address);
  const int probe = socket(AF_INET, SOCK_STREAM, 0);
  const bool found = bind(probe, general, length) == 0 && getsockname(probe, general, &length) == 0;
  const std::string reason = std::generic_category().message(errno);
  close(probe);
  if (!found) fail_device("the ranks cannot get a port: {}", reason);
  return ntohs(address.sin_port);
}

}  // namespace netlap
