#pragma once

#include "tools/profile/record.h"
#include "tools/report/report.h"

namespace netlap {

/// The device, its libraries and the inputs: what a reader needs to repeat a measurement.
Report::Facts setup_facts(const ProfileRecord& record);

/// The step's time and memory, totals by kind of op, the ops, and the findings. Unless `all_ops`,
/// the terminal lists only the slowest ops, copies and CPU fallbacks.
Report profile_report(const ProfileRecord& record, bool all_ops, Formats formats = kAllFormats);

}  // namespace netlap
