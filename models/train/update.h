#pragma once

#include <string_view>
#include <vector>

#include "graph/ir/builder.h"
#include "models/train/parameter_pack.h"
#include "models/train/train_options.h"

namespace netlap {

// The scalar Variables of a step. They are on the device so that a recorded step stays valid.
constexpr const char* kLearningRate = "netlap.learning_rate";
constexpr const char* kBatchCount = "netlap.batches";
constexpr const char* kUpdateCount = "netlap.updates";
constexpr const char* kLossScale = "netlap.loss_scale";
constexpr const char* kSteadyUpdates = "netlap.loss_scale_steady";

/// The entries of the vector in which a step reports on itself.
enum class Reported : uint8_t { Loss, GradientNorm, LearningRate, LossScale, Updated, Sound };

/// The roles, other than weights, in which these options keep the pack's buffers.
std::vector<std::string_view> optimizer_roles(const TrainOptions& options);

/// If so, an update advances it.
bool uses_random_state(const Graph& graph);

/// The Variable that the loss is multiplied by before gradients are taken.
Value loss_scale_variable(Builder& b, const TrainOptions& options);

/// Adds the updates of all the pack's buffers and of the scalars above, and returns the report.
/// `gradients` are flat, and multiplied by `loss_scale` unless that is null. Where they overflowed,
/// only the counters and the scale change. Where the step is not sound, because the loss is not
/// finite or no smaller scale could mend the gradients, nothing changes.
Value add_update(Builder& b, const ParameterPack& pack, const TrainOptions& options, Value loss,
                 const Values& gradients, Value loss_scale);

}  // namespace netlap
