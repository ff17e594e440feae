#pragma once

#include <string>
#include <string_view>

#include "models/network.h"

namespace netlap {

/// Whether the text is meant as values and not as a file's name: "85", "0.667,1,0.8",
/// "[[1,2],[3,4]]" or "true".
bool is_literal(std::string_view text);

/// The values as a tensor of i64, or of f64 if any has a fraction or an exponent. Nested lists give
/// the shape. Otherwise `input` does: a list fills its last dynamic axis, any other dynamic axis
/// has size 1, and a single value fills the whole tensor.
Tensor literal_value(const std::string& text, const Signature& input);

}  // namespace netlap
