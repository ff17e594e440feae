#include "tools/report/table.h"

#include <algorithm>

#include "tools/cli/arguments.h"

namespace netlap {
namespace {

constexpr int kGap = 2;

/// A column of width 0 is left out.
int total_of(const std::vector<int>& widths) {
  int total = -kGap;
  for (const int width : widths) total += width > 0 ? width + kGap : 0;
  return total;
}

}  // namespace

Table::Table(std::vector<Column> columns) : columns_(std::move(columns)) {}

void Table::add(std::vector<std::string> cells) {
  cells.resize(columns_.size());
  for (std::string& cell : cells) cell = printable(cell);
  rows_.push_back({std::move(cells)});
}

void Table::add_remark(std::string_view text) { rows_.back().remarks.emplace_back(text); }

std::vector<int> Table::fitted_widths(int width) const {
  std::vector<int> widths;
  std::vector<int> least;
  for (size_t i = 0; i < columns_.size(); ++i) {
    int widest = 0;
    for (const Row& row : rows_) widest = std::max(widest, display_width(row.cells[i]));
    if (widest > 0 || columns_[i].drop_priority == 0) {
      widest = std::max(widest, display_width(printable(columns_[i].title)));
    }
    widths.push_back(widest);
    least.push_back(columns_[i].min_width > 0 ? std::min(widest, columns_[i].min_width) : widest);
  }
  const auto highest = [&](auto score) {
    size_t best = 0;
    for (size_t i = 1; i < columns_.size(); ++i) best = score(i) > score(best) ? i : best;
    return score(best) > 0 ? static_cast<int>(best) : -1;
  };
  while (total_of(least) > width) {
    const int dropped =
        highest([&](size_t i) { return least[i] > 0 ? columns_[i].drop_priority : 0; });
    if (dropped < 0) break;
    widths[dropped] = least[dropped] = 0;
  }
  for (size_t i = 0; i < widths.size(); ++i) widths[i] = std::clamp(width, least[i], widths[i]);
  while (total_of(widths) > width) {
    const int narrowed = highest([&](size_t i) { return widths[i] - least[i]; });
    if (narrowed < 0) break;
    --widths[narrowed];
  }
  return widths;
}

std::string Table::render(int width) const {
  const std::vector<int> widths = fitted_widths(width);
  // The first column names the rows.
  std::vector<std::string> names;
  for (const Row& row : rows_) names.push_back(row.cells[0]);
  names = shortened_apart(names, widths[0]);
  const auto line_of = [&](const std::vector<std::string>& cells, const std::string& name) {
    std::string line;
    for (size_t i = 0; i < cells.size(); ++i) {
      if (widths[i] == 0) continue;
      const std::string cell = i == 0 ? name : shortened(cells[i], widths[i]);
      const std::string padding(std::max(widths[i] - display_width(cell), 0), ' ');
      line += columns_[i].align == Align::Left ? cell + padding : padding + cell;
      line.append(kGap, ' ');
    }
    return line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  };
  std::vector<std::string> titles;
  for (const Column& column : columns_) titles.push_back(column.title);
  std::string text =
      join(titles, "").empty() ? "" : line_of(titles, shortened(titles[0], widths[0]));
  for (const Row& row : rows_) {
    text += line_of(row.cells, names[&row - rows_.data()]);
    for (const std::string& remark : row.remarks) {
      const auto fitted = [&](const std::string& word) { return shortened(word, width - 2); };
      text += wrapped(join(split(remark, ' '), " ", fitted), "  ", width);
    }
  }
  return text;
}

}  // namespace netlap
