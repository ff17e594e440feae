#pragma once

#include <vector>

#include "ops/backend.h"

namespace netlap::cpu {

// Each appends the engines that it has for the call, if any.
void offer_recurrent(const Call& call, std::vector<Engine>& engines);
void offer_ctc(const Call& call, std::vector<Engine>& engines);

}  // namespace netlap::cpu
