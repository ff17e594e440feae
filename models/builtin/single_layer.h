#pragma once

#include <string>

#include "models/builtin/open_network.h"

namespace netlap {

/// Whether `model` starts with "conv:" or "gemm:".
bool is_single_layer(const std::string& model);

/// A network of that one layer, from "x" to "y" through a seeded "weight", without a bias.
Network single_layer(const std::string& model, const NetworkOptions& options);

/// The same layer with the channels of each group, or a matrix's n and k, rounded up to a multiple.
/// Sizes up to 4 stay, since they are the channels of images and audio.
std::string with_rounded_channels(const std::string& model, int64_t multiple);

}  // namespace netlap
