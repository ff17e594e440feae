#pragma once

#include "graph/options.h"
#include "models/onnx/trace.h"
#include "ops/launch/target.h"

namespace netlap {

/// Chooses capacities. Fewer and larger ones save planning, and cost time at each step, so the
/// coarsest series of sizes is taken whose padding a roofline estimate finds cheap. The choice
/// depends on nothing but the model, the sizes and the card, so that it meets the disk cache again.
class Capacities {
 public:
  using Traced = std::variant<onnx::PaddedTrace, onnx::Refusal>;

  Capacities(const Target& target, Precision precision);

  /// Whether a GPU may spend a few milliseconds on padding, however little true work there is.
  void set_generous(bool is_generous) { is_generous_ = is_generous && is_gpu_; }

  /// Traces for the request's free axes and, if it `measures`, for sizes that depend on data. If
  /// the request has a function for capacities already, that decides wherever it does not give 0.
  Traced trace(const Network& network, onnx::TraceRequest request, bool measures);

  /// The estimated time of a step for these lengths, were there no padding.
  double seconds(const onnx::Extents& extents, const Shape& symbols) const;
  /// The same with its padding.
  double padded_seconds(const onnx::Extents& extents, const Shape& symbols) const;
  /// Whether that padding is cheap, or no capacities are closer to these lengths.
  bool is_worth_padding(const onnx::Extents& extents, const Shape& symbols) const;

 private:
  /// The series for the inputs' axes and for the measured sizes.
  struct Choice {
    size_t inputs = 0;
    size_t measured = 0;
    bool has_headroom = false;
    int64_t least = 0;  ///< a generous capacity for the inputs' axes

    int64_t input_capacity(int64_t size) const;
    int64_t measured_capacity(int64_t size) const;
  };

  Choice choose(const onnx::Extents& extents, const Shape& symbols) const;
  int64_t generous_capacity(const onnx::Extents& extents, const Shape& symbols) const;
  /// Without `capacities`, for those of the extents.
  double seconds(const onnx::Extents& extents, const Shape& symbols, const Shape* capacities) const;
  static bool is_tightest(const onnx::Extents& extents, const Shape& symbols);

  /// From the last trace's estimate of work, if that was for the same axes.
  Choice predict(const onnx::TraceRequest& request) const;

  Choice last_;
  onnx::Extents last_extents_;
  Shape last_symbols_;
  double flops_;
  double bytes_per_second_;
  double most_slowdown_;
  bool is_gpu_;
  bool is_generous_ = false;
};

}  // namespace netlap
