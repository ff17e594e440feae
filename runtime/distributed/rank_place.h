#pragma once

#include <string>

namespace netlap {

/// Which of a run's processes this one is.
struct RankPlace {
  int rank = 0;
  int size = 1;
  int local_rank = 0;  ///< among those on this machine
  int local_size = 1;
  /// "torchrun", "mpirun", "MPICH" or "srun"; empty if no launcher started the process.
  std::string launcher;
  /// "host:port" at which rank 0 waits for the others; empty if the environment gives none.
  std::string address;

  /// From the variables that the launchers set. Throws an InputError if they make no sense.
  static RankPlace from_environment();
};

}  // namespace netlap
