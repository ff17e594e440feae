#pragma once

#include "ops/primitives/op.h"

namespace netlap {

/// Greedy non-maximum suppression of (boxes [B, N, 4], scores [B, C, N]), both FP32, for each image
/// and class.
///
/// The first output is i64 [B * C * min(N, most), 3]. Its leading rows are the (image, class, box)
/// of the boxes that are kept, each class's by falling score, and the others are zeros. The second
/// is the i64 number of those rows.
struct NonMaxSuppression {
  static constexpr std::string_view kName = "NonMaxSuppression";
  int64_t most = 0;          ///< boxes for each image and class
  double most_overlap = 0;   ///< with a box that is kept, as intersection over union
  double score_to_beat = 0;  ///< a box needs a higher one
  bool centered = false;     ///< a box is its centre and its size, and not two corners

  std::vector<TensorType> infer(Types inputs) const;
  std::string attributes() const;
  Numerics numerics() const { return Numerics::Accumulates; }
  Layouts layouts(std::span<const View> inputs, Types outputs) const;
};

}  // namespace netlap
