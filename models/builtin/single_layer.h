#pragma once

#include <string>

#include "models/builtin/open_network.h"

namespace netlap {

/// Whether `model` starts with "conv:" or "gemm:".
bool is_single_layer(const std::string& model);

/// A network of that one layer, from "x" to "y" through a seeded "weight", without a bias.
Network single_layer(const std::string& model, const NetworkOptions& options);

}  // namespace netlap
