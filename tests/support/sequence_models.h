#pragma once

#include <string>
#include <vector>

#include "models/network.h"

namespace netlap::test {

/// Layers that turn f32 [batch, time, 4] into the same with any time. Each would give another
/// result if padding reached it, and can be planned for a capacity.
std::vector<std::string> sequence_layers();
/// Further such layers, whose sizes or values depend on data or on random numbers.
std::vector<std::string> data_dependent_layers();

/// Those layers in a row, from the input "x" to the output "y". Some also read "other", a sequence
/// of its own length. The layers "top_k", "loop" and "unique" cannot be planned for a capacity.
Network sequence_model(const std::vector<std::string>& layers);

NamedTensors sequence_inputs(int64_t batch, int64_t time, int64_t other_time);

}  // namespace netlap::test
