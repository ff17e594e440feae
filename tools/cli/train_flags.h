#pragma once

#include "models/train/train_options.h"
#include "tools/cli/command.h"

namespace netlap {

/// The options that shape a training step: --loss, --optimizer, --lr, --freeze and so on.
OptionGroup train_step_options();

/// Also reads --seed. `total_steps` is the length of the run, for the cosine schedule.
TrainOptions read_train_options(const Arguments& arguments, int64_t total_steps = 1'000'000'000);

}  // namespace netlap
