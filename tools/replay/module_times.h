#pragma once

#include <string>
#include <vector>

#include "tools/profile/record.h"
#include "tools/replay/capture.h"

namespace netlap::replay {

/// The kernels that the framework, or netlap, ran for some modules.
struct Work {
  double seconds = 0;
  std::vector<KernelTime> kernels;  ///< by name, the slowest first

  void add(const KernelTime& kernel);
};

/// One module in one phase, or several if netlap fuses them into one launch.
struct ModuleTimes {
  std::vector<std::string> modules;  ///< an empty name is the model's own code
  Phase phase = Phase::Forward;
  Work framework;
  Work netlap;

  double gap() const { return framework.seconds - netlap.seconds; }
};

/// The largest gap first, whichever side is slower. Without a framework's run, a row is a layer.
std::vector<ModuleTimes> times_by_module(const ProfileRecord& record,
                                         const FrameworkRun* framework);

}  // namespace netlap::replay
