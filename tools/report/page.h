#pragma once

#include <string>

#include "tools/report/markup.h"

namespace netlap {

/// A whole HTML document that loads nothing from anywhere, and whose tables sort on a click.
std::string page(const std::string& title, const Markup& body);

}  // namespace netlap
