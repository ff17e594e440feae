#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/graph.h"
#include "runtime/base/error.h"
#include "runtime/tensor/tensor.h"

namespace netlap {

/// A step whose loss or gradient is NaN or infinite. It has left the parameters alone.
class NonFiniteStep : public InputError {
 public:
  using InputError::InputError;
};

/// Computes the outputs of a graph, for the inputs and Variables that went wrong.
using GraphRunner = std::function<std::vector<Tensor>(Graph)>;

/// Says which op made `symptom` NaN or infinite. It runs the graph once more, without its updates
/// and with a probe on each value, and follows the damage upstream. An infinity that does no harm,
/// as in an attention mask, is therefore never blamed. Returns nothing if `symptom` is finite this
/// time.
std::optional<std::string> find_non_finite(const Graph& graph, Value symptom,
                                           const GraphRunner& run);

}  // namespace netlap
