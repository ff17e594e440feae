#pragma once

#include <functional>
#include <string>

#include "runtime/tensor/tensor.h"

namespace netlap::cpu {

/// The packed weights that `key` describes. The plans of one model share them, and only the first
/// calls `pack`.
Memory shared_weights(const std::string& key, const std::function<Memory()>& pack);

}  // namespace netlap::cpu
