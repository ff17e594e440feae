#pragma once

#include <deque>

#include "models/onnx/trace.h"
#include "models/plans/request.h"

namespace netlap {

/// What the calls of a Model so far say about which axes are lengths, and which shapes recur.
class ShapeHistory {
 public:
  explicit ShapeHistory(const Network& network);

  /// The inputs must fit the network.
  void record(const Request& request);
  /// Whether the shapes of the last call are frequent enough to deserve a plan of their own.
  bool recurs() const;

  /// Notes that a plan for capacities has run the call.
  void note_padded(const Request& request);
  /// Whether its shapes are among the last few that were noted so. They are then forgotten.
  bool take_padded(const Request& request);

  /// The axes to plan for a capacity: those that have had two sizes and, if `expects_lengths`, the
  /// dynamic ones apart from a batch and from the inputs that are held but not carried. Sizes 0 and
  /// 1 change what a graph does, so they stay exact.
  onnx::InputAxes free_axes(const Request& request, bool expects_lengths) const;
  /// These axes stay exact from now on. The user is told why once one of them has had two sizes.
  void refuse(const onnx::Refusal& refusal);

 private:
  struct Axis {
    bool is_dynamic = true;
    int64_t size = 0;  ///< the last one above 1
    bool varies = false;
    bool is_refused = false;
    std::string reason;
  };

  void explain(const std::string& input, int64_t index, Axis& axis);

  std::map<std::string, std::vector<Axis>> inputs_;
  std::deque<Shape> recent_;  ///< all sizes of each call, the latest first
  std::deque<Shape> padded_;  ///< likewise, but distinct
  bool carries_ = false;      ///< the last call carried an output into an input
  bool has_explained_ = false;
};

}  // namespace netlap
