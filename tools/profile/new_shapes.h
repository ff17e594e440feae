#pragma once

#include "models/model.h"
#include "tools/profile/record.h"

namespace netlap {

/// What the model spends on planning when, after `inputs`, it meets `count` shapes that it has not
/// seen. Each is one shorter than the last along the final dynamic axis that is not a batch. Empty
/// if there is no such axis, or if the model does not take those lengths.
std::vector<NewShape> time_new_shapes(Model& model, const NamedTensors& inputs, int64_t count);

}  // namespace netlap
