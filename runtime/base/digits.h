#pragma once

#include <string>

namespace netlap {

/// "1.23", "12.3", "1234": three significant digits, or all those before the point. A small value
/// gets fewer, where three would take more than `most_decimals`.
std::string three_digits(double value, int most_decimals = 2);

}  // namespace netlap
