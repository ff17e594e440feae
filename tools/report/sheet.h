#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/report/markup.h"
#include "tools/report/table.h"

namespace netlap {

/// The text to display and, if it stands for a number, that number for sorting and for CSV.
struct Cell {
  Cell() = default;
  Cell(std::string shown, std::optional<double> number = {})
      : text(std::move(shown)), value(number) {}
  Cell(const char* shown) : text(shown) {}

  /// "5.21 ms", with the value in milliseconds.
  static Cell seconds(double seconds);
  /// "1.50 GiB", with the value in bytes.
  static Cell bytes(int64_t bytes);
  /// "12.5%" for 0.125, with the value in per cent.
  static Cell share(double fraction);
  /// "3.20x".
  static Cell ratio(double ratio);
  /// "1.2e-04".
  static Cell error(double error);
  static Cell count(int64_t count);

  std::string text;
  std::optional<double> value;
  std::string unit;  ///< of the value; CSV puts it in the column's title
};

/// A table that can be written in every format. Missing cells are empty.
struct Sheet {
  std::vector<Column> columns;
  std::vector<std::vector<Cell>> rows;
  /// For each row, lines that the terminal shows under it, in place of columns that do not fit.
  std::vector<std::vector<std::string>> remarks;
  /// For each row, the id of the page's element that a click on it goes to.
  std::vector<std::string> links;

  /// The first `most_rows` rows, fitted to the terminal.
  std::string text(size_t most_rows = SIZE_MAX) const;
  std::string markdown(size_t most_rows = SIZE_MAX) const;
  /// RFC 4180. Text that a spreadsheet would take for a formula gets a leading apostrophe.
  std::string csv() const;
  Markup html() const;
};

/// With a backslash before all that Markdown could act on.
std::string markdown_text(std::string_view text);

}  // namespace netlap
