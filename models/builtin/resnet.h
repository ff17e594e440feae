#pragma once

#include <cstdint>

#include "models/network.h"

namespace netlap {

// All take "input" f32[batch,3,224,224] and give "logits" f32[batch,classes]. Their batch norms
// are kept, so they can be trained. The seeded weights keep activations near 1 in every layer.

/// ResNet-18, with the parameter names of torchvision and timm.
Network resnet18(uint64_t seed, int64_t classes = 1000);

/// ResNet-50 v1.5, with the parameter names of torchvision and timm.
Network resnet50(uint64_t seed, int64_t classes = 1000);

/// The pre-activation form, with the parameter names of timm's resnetv2_50.
Network resnet50_v2(uint64_t seed, int64_t classes = 1000);

}  // namespace netlap
