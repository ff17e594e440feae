#pragma once

#include <array>
#include <csignal>

namespace netlap {

/// The signals that ask a process to end. Job schedulers warn with some of them.
inline constexpr std::array kInterruptions = {SIGINT,  SIGTERM, SIGHUP,  SIGQUIT, SIGUSR1,
                                              SIGUSR2, SIGALRM, SIGXCPU, SIGPWR};

/// Keeps signals, and output that can no longer be written, from ending the process before it has
/// saved its work. A signal that asks the process to end is only noted, and a write to a closed
/// pipe or descriptor fails with an error. A second Ctrl-C still ends the process at once.
void defer_interruptions();

/// The first such signal; 0 if there has been none.
int received_signal();

}  // namespace netlap
