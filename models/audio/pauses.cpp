#include "models/audio/pauses.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace netlap {

bool is_silent(std::span<const float> samples) {
  return std::ranges::all_of(samples, [](float sample) { return std::abs(sample) <= 1e-4F; });
}

std::vector<int64_t> cut_at_pauses(std::span<const float> samples, int64_t rate, int64_t longest) {
  // A pause of 0.3 s is longer than the closure of a consonant, so it lies between words.
  const int64_t pause = std::min(rate * 3 / 10, longest / 3);
  const int64_t step = std::max<int64_t>(pause / 10, 1);
  std::vector<int64_t> ends;
  for (int64_t first = 0; std::ssize(samples) - first > longest; first = ends.back()) {
    ends.push_back(first + longest);
    double least = std::numeric_limits<double>::infinity();
    for (int64_t at = first + longest - pause; at >= first + longest * 2 / 3; at -= step) {
      const auto part = samples.subspan(at, pause);
      const double energy = std::inner_product(part.begin(), part.end(), part.begin(), 0.0);
      if (energy >= least) continue;
      least = energy;
      ends.back() = at + pause / 2;
    }
  }
  ends.push_back(std::ssize(samples));
  return ends;
}

}  // namespace netlap
