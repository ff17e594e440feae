#include "models/generate/greedy.h"

#include <algorithm>
#include <cmath>

#include "runtime/base/text.h"

namespace netlap {

int64_t best_token(std::span<const float> scores) {
  // Few blocks hold a new maximum, and the test for one is vectorised.
  constexpr size_t kBlock = 256;
  size_t best = 0;
  for (size_t first = 0; first < scores.size(); first += kBlock) {
    const size_t end = std::min(first + kBlock, scores.size());
    const float leader = scores[best];
    int rivals = 0;
    for (size_t i = first; i < end; ++i) rivals += scores[i] <= leader ? 0 : 1;
    for (size_t i = first; rivals > 0 && i < end; ++i) {
      if (std::isnan(scores[i])) {
        fail("the model's scores are NaN; `netlap compare` finds where a precision overflows");
      }
      if (scores[i] > scores[best]) best = i;
    }
  }
  return static_cast<int64_t>(best);
}

double log_probability(std::span<const float> scores, int64_t token) {
  const float peak = scores[best_token(scores)];
  double total = 0;
  for (const float score : scores) total += std::exp(score - peak);
  return scores[token] - peak - std::log(total);
}

}  // namespace netlap
