#pragma once

#include <vector>

#include "ops/launch/backend.h"

namespace netlap::cuda {

class Context;

/// What cuDNN and cuBLASLt offer for a call, the best guess first. Each file offer_NAME.cpp in this
/// folder adds to it through a function `offer_NAME(call, context, engines)`.
std::vector<Engine> library_engines(const Call& call, Context& context);

}  // namespace netlap::cuda
