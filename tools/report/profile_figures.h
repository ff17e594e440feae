#pragma once

#include "tools/profile/record.h"
#include "tools/report/report.h"

namespace netlap {

/// Adds the timeline and the roofline plot to the HTML page, with `suffix` after their headings.
/// If `linked`, a click on an op finds its row in the page's tree of modules.
void add_figures(Report& report, const ProfileRecord& record, const std::string& suffix = "",
                 bool linked = false);

}  // namespace netlap
