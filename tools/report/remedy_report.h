#pragma once

#include <optional>
#include <string>

#include "tools/profile/record.h"
#include "tools/report/report.h"

namespace netlap {

/// A sentence on the change that gained most. Nothing if none was timed on the whole step.
std::optional<std::string> best_remedy(const ProfileRecord& record);

/// What `profile --try` measured. Adds nothing without that option.
void report_remedies(Report& report, const ProfileRecord& record);

}  // namespace netlap
