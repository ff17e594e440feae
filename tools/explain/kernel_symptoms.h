#pragma once

#include <optional>
#include <string>

#include "tools/profile/record.h"

namespace netlap {

// What the names and times of a library's kernels show. NVIDIA does not document those names, so a
// name that is not recognised shows nothing.

/// The kernels that a library runs around the real one, to pad, transpose or convert its tensors.
struct HiddenTransforms {
  std::string work;  ///< "pads its channels and converts its layout"
  std::string kernels;
  double seconds = 0;  ///< 0 if the profile has no timeline
};
std::optional<HiddenTransforms> hidden_transforms(const OpRecord& op, const ProfileRecord& record);

/// "X is cuDNN's fallback for any shape", or another reason why a product's kernel is not a fast
/// one.
std::optional<std::string> fallback_kernel(const OpRecord& op);

/// "it multiplies in FP64", for a product in a wider type than the step's precision.
std::optional<std::string> wide_type(const OpRecord& op, const ProfileRecord& record);

/// How a product's output tiles spread over the multiprocessors, which take them in waves.
struct Waves {
  int64_t tile_rows = 0;
  int64_t tile_columns = 0;
  int64_t tiles = 0;
  int64_t multiprocessors = 0;

  int64_t count() const { return ceil_div(tiles, multiprocessors); }
  int64_t tiles_in_last() const { return tiles - (count() - 1) * multiprocessors; }
  /// The share of the multiprocessors' time in which they have a tile.
  double efficiency() const {
    return static_cast<double>(tiles) / static_cast<double>(count() * multiprocessors);
  }
};
/// Nothing unless the name of its kernel or engine gives the tile, and the depth is not split.
std::optional<Waves> waves_of(const OpRecord& op, const DeviceInfo& device);

}  // namespace netlap
