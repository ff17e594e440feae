#pragma once

#include <string>
#include <string_view>

namespace netlap {

/// In single quotes, if a POSIX shell would not otherwise take it for this one word.
std::string shell_quoted(std::string_view word);

}  // namespace netlap
