#pragma once

#include "models/network.h"

namespace netlap {

/// Throws an InputError unless the type is one that the input is declared to take.
void expect_fit(const TensorType& type, const Signature& signature);

}  // namespace netlap
