#include "tools/report/sheet.h"

#include <algorithm>
#include <cmath>

#include "runtime/base/digits.h"

namespace netlap {
namespace {

Cell in_unit(std::string text, double value, const char* unit) {
  Cell cell(std::move(text), value);
  cell.unit = unit;
  return cell;
}

const Cell& cell_at(const std::vector<Cell>& row, size_t column) {
  static const Cell empty;
  return column < row.size() ? row[column] : empty;
}

std::string csv_text(std::string_view text) {
  std::string field = printable(text);
  const size_t first = field.find_first_not_of(' ');
  if (first != std::string::npos && field.find_first_of("=+-@", first) == first)
    field.insert(0, "'");
  if (field.find_first_of(",;\"") == std::string::npos) return field;
  std::string quoted = "\"";
  for (const char c : field) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

/// The indices of the columns that appear in `format`.
std::vector<size_t> columns_in(const Sheet& sheet, Formats format) {
  std::vector<size_t> shown;
  for (size_t i = 0; i < sheet.columns.size(); ++i) {
    const Column& column = sheet.columns[i];
    const auto is_filled = [&](const auto& row) { return !cell_at(row, i).text.empty(); };
    if ((column.formats & format) != 0 &&
        (column.drop_priority == 0 || std::ranges::any_of(sheet.rows, is_filled))) {
      shown.push_back(i);
    }
  }
  return shown;
}

std::string left_out(size_t rows, size_t shown) {
  return rows > shown ? fmt::format("... and {} more\n", rows - shown) : "";
}

}  // namespace

Cell Cell::seconds(double seconds) { return in_unit(format_seconds(seconds), seconds * 1e3, "ms"); }

Cell Cell::bytes(int64_t bytes) {
  return in_unit(format_bytes(bytes), static_cast<double>(bytes), "bytes");
}

Cell Cell::share(double fraction) {
  return in_unit(fmt::format("{:.1f}%", fraction * 100), fraction * 100, "%");
}

Cell Cell::ratio(double ratio) {
  if (ratio < 0.1) return {fmt::format("{:.{}f}x", ratio, ratio < 0.01 ? 4 : 3), ratio};
  return {three_digits(ratio) + 'x', ratio};
}

Cell Cell::error(double error) {
  if (!std::isfinite(error)) return {"not finite", INFINITY};
  return {error == 0 ? "0" : fmt::format("{:.1e}", error), error};
}

Cell Cell::count(int64_t count) { return {std::to_string(count), static_cast<double>(count)}; }

std::string markdown_text(std::string_view text) {
  std::string escaped;
  for (const char c : printable(text)) {
    // GitHub would make links of "://" and "www.".
    const bool starts_link =
        (c == '/' && escaped.ends_with(':')) || (c == '.' && escaped.ends_with("www"));
    if (starts_link || std::string_view("\\`*_[]<>|#&~$@").find(c) != std::string_view::npos)
      escaped += '\\';
    escaped += c;
  }
  return escaped;
}

std::string Sheet::text(size_t most_rows) const {
  const std::vector<size_t> shown = columns_in(*this, kTerminal);
  std::vector<Column> headers;
  for (const size_t i : shown) headers.push_back(columns[i]);
  Table table(std::move(headers));
  for (size_t row = 0; row < std::min(rows.size(), most_rows); ++row) {
    std::vector<std::string> cells;
    for (const size_t i : shown) cells.push_back(cell_at(rows[row], i).text);
    table.add(std::move(cells));
    if (row >= remarks.size()) continue;
    for (const std::string& remark : remarks[row]) table.add_remark(remark);
  }
  return table.render() + left_out(rows.size(), most_rows);
}

std::string Sheet::markdown(size_t most_rows) const {
  const std::vector<size_t> shown = columns_in(*this, kMarkdown);
  std::string out = "|";
  for (const size_t i : shown) out += ' ' + markdown_text(columns[i].title) + " |";
  out += "\n|";
  for (const size_t i : shown) out += columns[i].align == Align::Right ? "--:|" : "---|";
  out += '\n';
  for (size_t row = 0; row < std::min(rows.size(), most_rows); ++row) {
    out += '|';
    for (const size_t i : shown) out += ' ' + markdown_text(cell_at(rows[row], i).text) + " |";
    out += '\n';
  }
  return rows.size() > most_rows ? out + '\n' + left_out(rows.size(), most_rows) : out;
}

std::string Sheet::csv() const {
  std::string out;
  for (size_t i = 0; i < columns.size(); ++i) {
    std::string unit;
    for (size_t row = 0; row < rows.size() && unit.empty(); ++row)
      unit = cell_at(rows[row], i).unit;
    const std::string& title = columns[i].title;
    out += (i > 0 ? "," : "") + csv_text(unit.empty() ? title : title + " (" + unit + ')');
  }
  out += "\r\n";
  for (const std::vector<Cell>& row : rows) {
    for (size_t i = 0; i < columns.size(); ++i) {
      const Cell& cell = cell_at(row, i);
      if (i > 0) out += ',';
      out += cell.value ? fmt::format("{:.15g}", *cell.value) : csv_text(cell.text);
    }
    out += "\r\n";
  }
  return out;
}

Markup Sheet::html() const {
  // Longer texts wrap, so that no table is wider than the page.
  constexpr size_t kLongestWord = 20;
  const auto kind = [&](size_t i, std::string_view text = "") -> Markup::Attributes {
    if (columns[i].align == Align::Right) return {{"class", "number"}};
    return {{"class", text.size() > kLongestWord ? "long" : "word"}};
  };
  const std::vector<size_t> shown = columns_in(*this, kHtml);
  Markup head;
  for (const size_t i : shown) {
    head += Markup::element("th", kind(i), Markup::element("button", {}, columns[i].title));
  }
  Markup body;
  for (const std::vector<Cell>& row : rows) {
    Markup cells;
    for (const size_t i : shown) {
      const Cell& cell = cell_at(row, i);
      Markup::Attributes attributes = kind(i, cell.text);
      if (cell.value && !std::isnan(*cell.value)) {
        const double finite = std::clamp(*cell.value, -1e300, 1e300);
        attributes.emplace_back("data-value", fmt::format("{:.9g}", finite));
      }
      cells += Markup::element("td", attributes, cell.text);
    }
    Markup::Attributes link;
    if (const size_t index = &row - rows.data(); index < links.size())
      link.emplace_back("data-row", links[index]);
    body += Markup::element("tr", link, cells);
  }
  const Markup table = Markup::element("thead", {}, Markup::element("tr", {}, head)) +
                       Markup::element("tbody", {}, body);
  return Markup::element("div", {{"class", "sheet"}}, Markup::element("table", {}, table));
}

}  // namespace netlap
