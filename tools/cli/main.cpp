#include <csignal>

#include "tools/cli/command.h"

int main(int argc, char** argv) {
  // A write past the file size limit then fails like one to a full disk, and is reported.
  std::signal(SIGXFSZ, SIG_IGN);
  return netlap::run_program({argv + 1, argv + argc});
}
