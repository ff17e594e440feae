#pragma once

#include "models/onnx/site.h"

namespace netlap::onnx {

/// The results of the primitive NonMaxSuppression.
struct Suppressed {
  Value rows;
  Value count;
};

/// Applies the settings of a NonMaxSuppression node to these operands.
Suppressed suppress(Builder& b, const Site& op, Value boxes, Value scores);

}  // namespace netlap::onnx
