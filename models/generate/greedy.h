#pragma once

#include <cstdint>
#include <span>

namespace netlap {

/// The position of the first of the highest scores, of which there must be one or more. Throws an
/// InputError if a score is NaN.
int64_t best_token(std::span<const float> scores);

/// The logarithm of a token's share in the softmax of the scores.
double log_probability(std::span<const float> scores, int64_t token);

}  // namespace netlap
