#pragma once

#include "tools/profile/record.h"
#include "tools/report/report.h"

namespace netlap {

/// What `profile --try` measured. Adds nothing without that option.
void report_remedies(Report& report, const ProfileRecord& record);

}  // namespace netlap
