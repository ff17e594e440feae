#pragma once

#include <vector>

#include "tools/replay/module_times.h"
#include "tools/replay/rerun.h"
#include "tools/report/report.h"

namespace netlap::replay {

/// All that a replay found.
struct Summary {
  const Capture& capture;
  Verdict verdict;
  ProfileRecord profile;  ///< netlap's
  std::vector<ModuleTimes> modules;
  std::vector<Finding> findings;  ///< about the framework's run
};

Json to_json(const Summary& summary);
Sheet module_sheet(const Summary& summary);
/// The terminal gets the first `most_rows` modules.
Report make_report(const Summary& summary, size_t most_rows);

}  // namespace netlap::replay
