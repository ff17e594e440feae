#pragma once

#include <string>

#include "models/onnx/trace.h"

namespace netlap {

/// A trace, cut where the host must read its measured sizes before it can choose how to go on.
struct Segments {
  /// Computes the sizes. In place of the network's outputs it has the values that it hands on.
  onnx::PaddedTrace front;
  /// The rest, with an input of the same name for each of those values.
  onnx::PaddedTrace back;
  /// Equal for traces whose fronts are the same, so that one front serves the backs of them all.
  std::string key;
};

/// The trace must have measured sizes.
Segments split_at_sizes(const onnx::PaddedTrace& traced);

}  // namespace netlap
