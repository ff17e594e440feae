#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace netlap {

/// One way to do a piece of work, and what became of it in the tuner.
struct Measurement {
  std::string name;
  double seconds = 0;  ///< 0 if it was not timed
  int64_t workspace_bytes = 0;
  bool tensor_cores = false;
  bool deterministic = true;
  std::string rejected;  ///< why it cannot be used; empty if it can
  std::string kernel;    ///< the names of its GPU kernels, joined by " + ", if it was run
};

/// A decision between engines for one launch, or between rewrites of one region.
struct Choice {
  std::string key;  ///< the work decided on: ops, types, strides and alignment
  std::string winner;
  std::vector<Measurement> candidates;  ///< in the order offered; empty if nothing was timed
};

}  // namespace netlap
