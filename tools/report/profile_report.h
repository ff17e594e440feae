#pragma once

#include "tools/profile/record.h"
#include "tools/report/report.h"

namespace netlap {

/// The device, its libraries and the inputs: what a reader needs to repeat a measurement.
Report::Facts setting_of(const ProfileRecord& record);

/// Adds the timeline and the roofline, with `suffix` after their headings.
void add_figures(Report& report, const ProfileRecord& record, const std::string& suffix = "");

/// Writes whichever of --html, --markdown and --csv are given.
void write_reports(const Arguments& arguments, const ProfileRecord& record);

}  // namespace netlap
