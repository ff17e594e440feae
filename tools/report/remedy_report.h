#pragma once

#include "tools/profile/record.h"
#include "tools/report/report.h"

namespace netlap {

/// A sentence on the change that gained most.
std::string best_remedy(const std::vector<TriedRemedy>& tried);

/// What `profile --try` measured. Adds nothing without that option.
void report_remedies(Report& report, const ProfileRecord& record);

}  // namespace netlap
