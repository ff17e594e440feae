#include "runtime/base/digits.h"

#include <cmath>

#include "runtime/base/text.h"

namespace netlap {

std::string three_digits(double value, int most_decimals) {
  int decimals = 0;
  while (decimals < most_decimals && value * std::pow(10, decimals) < 100) ++decimals;
  return fmt::format("{:.{}f}", value, decimals);
}

}  // namespace netlap
