#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "models/files/labels.h"

namespace netlap {

/// An index as a spreadsheet may save it: quoted, or with a decimal point.
std::optional<int64_t> class_index_in(std::string_view field);

/// The labels in lines that have columns: names, and perhaps indices and others. Empty if the lines
/// are not such a table. Throws an InputError if more than one column could hold the names.
Labels labels_from_table(const std::vector<std::string_view>& lines);

}  // namespace netlap
