#pragma once

#include <string>

#include "tools/report/markup.h"

namespace netlap {

/// A whole HTML document that loads nothing from anywhere. Its tables sort on a click, and a click
/// on an element with `data-row` unfolds and shows the element that has this id.
std::string page(const std::string& title, const Markup& body);

}  // namespace netlap
