#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tools/explain/accuracy.h"

namespace netlap {

/// The layers that a narrow precision should leave in FP32.
struct Fp32Layers {
  bool suffice = true;  ///< false if the error is too large even with all layers in FP32
  std::vector<std::string> nodes;
  size_t layers_in_all = 0;

  /// For --keep-fp32; empty if no layer needs FP32.
  std::string pattern() const;
};

/// Searches for a small set of the `reference`'s layers for which `is_accurate`, given their
/// pattern, says yes. Unless the search runs out of tries, none of them can be left out.
Fp32Layers find_fp32_layers(const std::vector<Probe>& reference,
                            const std::function<bool(const std::string& pattern)>& is_accurate);

}  // namespace netlap
