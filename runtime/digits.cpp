#include "runtime/digits.h"

#include "runtime/text.h"

namespace netlap {

std::string three_digits(double value, int most_decimals) {
  int decimals = 0;
  for (double shifted = value; shifted < 100 && decimals < most_decimals; shifted *= 10) ++decimals;
  return fmt::format("{:.{}f}", value, decimals);
}

}  // namespace netlap
