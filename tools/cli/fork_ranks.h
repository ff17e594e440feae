#pragma once

#include <variant>

#include "tools/cli/command.h"

namespace netlap {

/// Forks `count` ranks. In each of them it returns the rank's number. In the caller it passes
/// signals on until they have ended, and returns the status to exit with: rank 0's, unless one
/// fails first, in which case it kills the others at once. Call it before any thread is started.
std::variant<int, Status> fork_ranks(int count);

/// A TCP port of this machine that nothing listens on.
int free_port();

}  // namespace netlap
