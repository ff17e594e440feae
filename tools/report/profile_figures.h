#pragma once

#include "tools/profile/record.h"
#include "tools/report/report.h"

namespace netlap {

/// Adds the timeline and the roofline plot to the HTML page, with `suffix` after their headings.
void add_figures(Report& report, const ProfileRecord& record, const std::string& suffix = "");

}  // namespace netlap
