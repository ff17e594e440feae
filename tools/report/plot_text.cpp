#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/base/text.h"
#include "tools/report/plot.h"
#include "tools/report/scale.h"
#include "tools/report/terminal_text.h"

namespace netlap {
namespace {

constexpr int kMargin = 9;
constexpr std::string_view kSymbols = "ox+*%=&$";
constexpr char kShared = '#';

char symbol(size_t series) { return kSymbols[series % kSymbols.size()]; }

int cell_of(const Scale& scale, double value, size_t cells) {
  return static_cast<int>(std::lround(scale.position(value) * static_cast<double>(cells - 1)));
}

std::string line(const std::string& label, const char* edge, std::string content) {
  content.erase(content.find_last_not_of(' ') + 1);
  return fmt::format("{:>{}} {}{}\n", label, kMargin, edge, content);
}

/// The axis with its ticks, and their labels where there is room.
std::string horizontal_axis(const Axis& axis, const Scale& scale, size_t columns) {
  std::vector<const char*> rule(columns, "─");
  std::string labels;
  for (const double tick : scale.ticks()) {
    const std::string label = axis.format(tick);
    const int column = cell_of(scale, tick, columns);
    const int start = std::max(0, column - static_cast<int>(label.size()) / 2);
    if (!labels.empty() && start <= std::ssize(labels)) continue;
    labels.resize(start, ' ');
    labels += label;
    rule[column] = "┬";
  }
  return line("", "└", join(rule, "")) + line(shortened(axis.label, kMargin), " ", labels);
}

}  // namespace

std::string short_number(double value) {
  constexpr std::array<std::pair<double, const char*>, 4> kUnits = {
      {{1e12, "T"}, {1e9, "G"}, {1e6, "M"}, {1e3, "k"}}};
  for (const auto& [unit, letter] : kUnits) {
    if (value >= std::max(unit, 1e5)) return fmt::format("{:.4g}{}", value / unit, letter);
  }
  return fmt::format("{:.5g}", value);
}

std::string short_seconds(double seconds) {
  if (seconds == 0) return "0";
  if (seconds >= 1) return fmt::format("{:.4g} s", seconds);
  if (seconds >= 1e-3) return fmt::format("{:.4g} ms", seconds * 1e3);
  return fmt::format("{:.4g} us", seconds * 1e6);
}

std::string Plot::text(int width) const {
  const Scale across = Scale::horizontal(*this);
  const Scale up = Scale::vertical(*this);
  const size_t columns = std::clamp(width - kMargin - 8, 20, 73);
  // A whole number of rows per tick keeps the labels evenly spaced.
  const size_t gaps = std::max<size_t>(up.ticks().size(), 2) - 1;
  std::vector<std::string> rows(gaps * ((12 + gaps - 1) / gaps) + 1, std::string(columns, ' '));
  std::string carets(columns, ' ');
  std::string legend;
  bool shared = false;
  for (size_t i = 0; i < series.size(); ++i) {
    for (const Mark& mark : series[i].marks) {
      if (!across.shows(mark.x) || !up.shows(mark.y)) continue;
      const int column = cell_of(across, mark.x, columns);
      char& cell = rows[cell_of(up, mark.y, rows.size())][column];
      cell = cell == ' ' || cell == symbol(i) ? symbol(i) : kShared;
      shared |= cell == kShared;
      if (!mark.flag.empty()) carets[column] = '^';
    }
    if (series.size() > 1) legend += fmt::format("{} {}   ", symbol(i), printable(series[i].name));
  }
  if (shared) legend += fmt::format("{} several", kShared);

  std::vector<std::string> labels(rows.size());
  for (const double tick : up.ticks()) labels[cell_of(up, tick, rows.size())] = y.format(tick);
  std::string out;
  for (size_t row = rows.size(); row-- > 0;) {
    out += line(labels[row], labels[row].empty() ? "│" : "┤", rows[row]);
  }
  out += horizontal_axis(x, across, columns);
  if (carets.find('^') != std::string::npos) out += line("cliffs", " ", carets);
  return legend.empty() ? out : out + line("", " ", legend);
}

}  // namespace netlap
