#pragma once

#include <cstdint>

namespace netlap {

/// A set of the formats that a report is rendered to, as bit flags.
using Formats = uint8_t;

constexpr Formats kTerminal = 1;
constexpr Formats kMarkdown = 2;
constexpr Formats kHtml = 4;
constexpr Formats kDocuments = kMarkdown | kHtml;
constexpr Formats kAllFormats = kTerminal | kDocuments;

}  // namespace netlap
