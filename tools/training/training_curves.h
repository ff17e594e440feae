#pragma once

#include "tools/report/report.h"
#include "tools/training/step_table.h"

namespace netlap {

/// Adds the results of the last epoch, plots of the loss, the accuracy, the learning rate and the
/// speed, and a table of the epochs. There must be a row.
void add_training_curves(Report& report, const std::vector<StepRow>& rows);

}  // namespace netlap
