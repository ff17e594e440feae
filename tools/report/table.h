#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/cli/terminal.h"
#include "tools/report/formats.h"

namespace netlap {

enum class Align : uint8_t { Left, Right };

struct Column {
  std::string title;
  Align align = Align::Left;
  /// Its cells may be shortened to this width to make the table fit; 0 means never.
  int min_width = 0;
  /// If shortening is not enough, columns are dropped, the highest priority first; 0 means never.
  /// A column that may be dropped is also dropped if all its cells are empty.
  int drop_priority = 0;
  Formats formats = kAllFormats;  ///< those in which a Sheet shows it
};

/// Text in aligned columns. Cells are made printable.
class Table {
 public:
  /// There is no heading if every title is empty.
  explicit Table(std::vector<Column> columns);

  /// Missing cells are empty.
  void add(std::vector<std::string> cells);
  /// Indented text under the last row, across all columns.
  void add_remark(std::string_view text);

  /// Lines of at most `width` columns, if the columns allow that.
  std::string render(int width = terminal_width()) const;

 private:
  struct Row {
    std::vector<std::string> cells;
    std::vector<std::string> remarks;
  };

  std::vector<int> fitted_widths(int width) const;

  std::vector<Column> columns_;
  std::vector<Row> rows_;
};

}  // namespace netlap
