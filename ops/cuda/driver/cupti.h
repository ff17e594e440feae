#pragma once

#include <functional>
#include <string>
#include <vector>

namespace netlap::cuda {

/// A kernel, copy or fill that one node of a CUDA Graph ran.
struct Activity {
  std::string name;
  double start = 0;  ///< seconds from the first activity of its graph launch
  double end = 0;
};

/// A kernel's name as its source has it.
std::string demangled(const std::string& name);

/// What each of the `graph_launches` that `work` makes and waits for did, in the order in which the
/// nodes were made. Throws a DeviceError if CUPTI is missing, is in use by another tool, or loses
/// records.
std::vector<std::vector<Activity>> trace_activities(int graph_launches,
                                                    const std::function<void()>& work);

}  // namespace netlap::cuda
