#pragma once

#include "tools/profile/record.h"
#include "tools/report/report.h"

namespace netlap {

/// The collectives of a step, and the prediction for more cards, if the record has them.
void report_collectives(Report& report, const ProfileRecord& record);

}  // namespace netlap
