#pragma once

#include <map>
#include <string>

#include "runtime/tensor/tensor.h"

namespace netlap {

// A batch is a NamedTensors: the model's inputs under their own names, and these. Samples run along
// axis 0 of each.

/// Classes as i64, or floats of the output's shape. For CTC, i64 [N, longest text].
constexpr const char* kTarget = "target";
/// Optional f32 [N]: how much each sample counts in the loss's mean.
constexpr const char* kSampleWeight = "sample_weight";
/// For CTC, i64 [N]: the length of each text.
constexpr const char* kTargetLength = "target_length";
/// For CTC, optional f32 [N]: the share of the output's frames that are not padding.
constexpr const char* kInputShare = "input_share";

/// A class that cross-entropy leaves out, as in PyTorch.
constexpr int64_t kIgnoredClass = -100;

using BatchTypes = std::map<std::string, TensorType>;

inline BatchTypes batch_types(const NamedTensors& batch) {
  BatchTypes types;
  for (const auto& [name, tensor] : batch) types[name] = tensor.type();
  return types;
}

}  // namespace netlap
