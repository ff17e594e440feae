#pragma once

#include "ops/primitives/op.h"

namespace netlap {

/// The connectionist temporal classification loss (Graves et al. 2006), with its gradient.
///
/// Inputs: log-probabilities [B, T, C] in FP32 or FP64; i64 labels [B, L], padded with anything;
/// and for each sequence its i64 count of frames [B] and of labels [B].
///
/// Outputs: each sequence's negative log-likelihood [B], and its derivative by the
/// log-probabilities [B, T, C]. If the labels do not fit in the frames, the loss is +inf and the
/// derivative zero. A label or count out of range is a Fault::IndexOutOfRange.
struct CtcLoss {
  static constexpr std::string_view kName = "CtcLoss";
  int64_t blank = 0;

  std::vector<TensorType> infer(Types inputs) const;
  std::string attributes() const;
  Numerics numerics() const { return Numerics::Accumulates; }
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
};

}  // namespace netlap
