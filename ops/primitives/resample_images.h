#pragma once

#include <array>

#include "ops/primitives/image_cut.h"
#include "ops/primitives/op.h"

namespace netlap {

/// Crops, resizes, mirrors and normalises images of any sizes in one pass, with an antialiased
/// bilinear filter. Its input is the bytes of one ImageCut for each image, u8 [images, bytes]. It
/// writes where those point, so it runs on a SideQueue and never in a graph.
struct ResampleImages {
  static constexpr std::string_view kName = "ResampleImages";
  DType dtype = DType::F32;  ///< of the results; integers are rounded
  int64_t channels = 3;      ///< or 1, for grey
  int64_t height = 0;
  int64_t width = 0;
  bool channels_last = false;
  std::array<float, 3> mean{};  ///< of values in [0, 1]
  std::array<float, 3> deviation{};

  std::vector<TensorType> infer(Types /*inputs*/) const { return {}; }
  std::string attributes() const;
  /// Of one result.
  TensorType type() const;
};

}  // namespace netlap
