#pragma once

#include <optional>
#include <string>
#include <vector>

namespace netlap {

/// The name that `typed` is most likely a slip for, or the start of; nothing if none is close.
std::optional<std::string> nearest_name(std::string typed, const std::vector<std::string>& names);

}  // namespace netlap
