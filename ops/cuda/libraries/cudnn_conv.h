#pragma once

#include <optional>
#include <vector>

#include "ops/cuda/libraries/cudnn.h"
#include "ops/launch/backend.h"
#include "ops/primitives/conv.h"

namespace netlap::cuda {

class Context;

/// A convolution or one of its gradients as cuDNN operations, in the one order for which cuDNN has
/// precompiled engines. Needs no GPU. Throws a DeviceError if cuDNN cannot express it.
std::vector<Descriptor> conv_operations(const Call& call);

/// The engine of that name, without asking cuDNN's heuristics.
std::optional<Engine> find_conv_engine(const Call& call, Context& context, const std::string& name);

}  // namespace netlap::cuda
