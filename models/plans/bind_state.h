#pragma once

#include "graph/ir/graph.h"
#include "models/state/held_inputs.h"

namespace netlap {

using Slots = std::map<std::string, std::shared_ptr<Slot>>;

/// By the names of inputs.
struct BoundState {
  Slots read;
  Slots written;
};

/// Makes a prepared graph read the `held` inputs from slots, and write to slots the outputs that
/// `carried` lists for each input. Both become Variables, so a value that keeps its slot is updated
/// in place. Empty tensors stay as they are.
///
/// An FP32 value is stored in the type `narrow` if the graph computes it in that type, or reads it
/// in no other.
BoundState bind_state(Graph& graph, const std::vector<std::string>& held,
                      const std::map<std::string, std::string>& carried, DType narrow,
                      HeldInputs& state);

/// Call on the compiled graph, so that it runs on the slots' own memory.
void use_slot_memory(Program& program);

}  // namespace netlap
