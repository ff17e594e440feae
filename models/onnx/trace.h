#pragma once

#include <functional>
#include <set>
#include <variant>

#include "models/network.h"
#include "models/onnx/padding/extents.h"

namespace netlap::onnx {

/// An input's name and one of its axes.
using InputAxis = std::pair<std::string, int64_t>;
using InputAxes = std::set<InputAxis>;

struct TraceRequest {
  const NamedTensors& inputs;  ///< in host memory
  /// The axes to pad. Each is of size 2 or more.
  InputAxes free_axes;
  /// The capacity for a free axis of that size.
  std::function<int64_t(int64_t)> capacity;
  /// The value of `kRandomState` in the run that the graph is for.
  int64_t random_state = 0;
  /// The capacity for a size that depends on data. If there is none, such sizes stay exact.
  std::function<int64_t(int64_t)> measured_capacity;
  /// Such sizes as the device has found them. The CPU computes the others.
  Measurements known;
  /// If set, the CPU computes none, but guesses: what they were in an earlier call, or else some
  /// likely number. The graph's guards may then fail for these very inputs.
  std::optional<Measurements> guessed;
  /// The device's products with constant weights skip rows of zeros, so it pays to mask their
  /// padding.
  bool skips_zero_rows = false;
};

/// A Trace whose inputs and outputs are padded as `extents` says.
struct PaddedTrace {
  Trace trace;
  Extents extents;
  Shape symbols;  ///< their values for the request's inputs
};

/// Free axes that must be exact.
struct Refusal {
  InputAxes axes;
  std::string reason;
  bool of_measuring = false;  ///< the sizes that depend on data must be exact too
};

/// With nothing to pad, the graph is that of `Network::trace`. The inputs must fit the network.
std::variant<PaddedTrace, Refusal> trace_padded(const Network& network,
                                                const TraceRequest& request);

}  // namespace netlap::onnx
