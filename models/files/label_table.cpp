#include "models/files/label_table.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <set>
#include <span>

#include "models/files/file_kind.h"
#include "models/files/text_file.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// In order of preference.
constexpr auto kNameTitles =
    std::to_array<std::string_view>({"name", "display_name", "class_name", "classname",
                                     "label_name", "label", "class", "category"});

using Row = std::vector<std::string>;

/// Whether the row has a space after its separators, as "0, tench" and "index, name" do, and not
/// only within a name, as "tench, Tinca tinca,0" does.
bool has_spaced_separators(const std::vector<std::string_view>& fields, char separator) {
  const auto is_spaced = [&](std::string_view field) { return continues_text(field, separator); };
  if (fields.size() < 2) return false;
  if (class_index_in(fields[0])) return is_spaced(fields[1]);
  return std::all_of(fields.begin() + 1, fields.end(), is_spaced);
}

/// With `spaced`, a comma may end a field even if a space follows it.
Row cells_of(std::string_view line, char separator, bool spaced) {
  const std::vector<std::string_view> written = split_fields(line, separator);
  spaced = spaced && has_spaced_separators(written, separator);
  std::vector<std::string_view> fields;
  for (const std::string_view field : written) {
    if (!spaced && !fields.empty() && continues_text(field, separator)) {
      fields.back() = spanning(fields.back(), field);
    } else {
      fields.push_back(field);
    }
  }
  Row cells;
  for (const std::string_view field : fields) cells.push_back(unquoted(field));
  return cells;
}

std::string cell(const Row& row, size_t column) { return column < row.size() ? row[column] : ""; }

/// An identifier or a number, such as WordNet's "n01440764".
bool is_code(const std::string& text) {
  const auto digits = std::ranges::count_if(text, [](unsigned char c) { return std::isdigit(c); });
  return 2 * digits >= std::ssize(text);
}

class Table {
 public:
  /// Lines above the first that has columns are a title.
  Table(const std::vector<std::string_view>& lines, char separator, bool spaced) {
    for (const std::string_view line : lines) {
      Row row = cells_of(line, separator, spaced);
      if (rows_.empty() && row.size() < 2) continue;
      width_ = std::max(width_, row.size());
      rows_.push_back(std::move(row));
    }
    for (size_t column = 0; column < std::min(width_, kMostColumns); ++column) find_index(column);
    if (!index_ && !rows_.empty() && titled_column(rows_[0])) first_ = 1;
    const auto is_wide = [&](const Row& row) { return row.size() >= (spaced ? width_ : 2); };
    is_table_ = !body().empty() && width_ <= kMostColumns && std::ranges::all_of(body(), is_wide) &&
                (index_ || (!spaced && 2 * rows_.size() > lines.size()));
  }

  Labels labels() const {
    if (!is_table_) return {};
    const size_t column = name_column();
    Labels labels;
    for (const Row& row : body()) {
      const int64_t index = index_ ? *class_index_in(row[*index_]) - origin_ : std::ssize(labels);
      labels.emplace(index, cell(row, column));
    }
    return labels;
  }

 private:
  static constexpr size_t kMostColumns = 256;

  std::span<const Row> body() const { return std::span(rows_).subspan(first_); }

  /// An index column has a number of its own in each row below the titles. They start with 0 and 1,
  /// or else they count the rows from 1.
  void find_index(size_t column) {
    std::set<int64_t> indices;
    for (const Row& row : rows_) {
      const std::optional<int64_t> index = class_index_in(cell(row, column));
      if (!index && indices.empty()) continue;
      if (!index || !indices.insert(*index).second) return;
    }
    if (indices.size() < 2) return;
    const int64_t origin = *indices.begin();
    const bool counts_rows = origin == 1 && *indices.rbegin() == std::ssize(indices);
    if (!(origin == 0 && indices.contains(1)) && !counts_rows) return;
    if (index_ && origin_ <= origin) return;
    index_ = column;
    origin_ = origin;
    first_ = rows_.size() - indices.size();
  }

  std::optional<size_t> titled_column(const Row& titles) const {
    for (const std::string_view wanted : kNameTitles) {
      for (size_t column = 0; column < titles.size(); ++column) {
        std::string title = lower_case(titles[column]);
        std::ranges::replace(title, ' ', '_');
        if (title == wanted && index_ != column) return column;
      }
    }
    return std::nullopt;
  }

  size_t name_column() const {
    if (first_ > 0) {
      if (const std::optional<size_t> column = titled_column(rows_[first_ - 1])) return *column;
    }
    std::vector<size_t> texts;
    std::vector<size_t> codes;
    for (size_t column = 0; column < width_; ++column) {
      const auto all = [&](auto is) {
        return std::ranges::all_of(body(), [&](const Row& row) { return is(cell(row, column)); });
      };
      if (index_ == column || all([](const std::string& text) { return text.empty(); })) continue;
      (all(is_code) ? codes : texts).push_back(column);
    }
    const std::vector<size_t>& columns = texts.empty() ? codes : texts;
    if (columns.size() == 1) return columns[0];
    if (columns.empty()) fail("it has indices but no names");
    const auto example = [&](size_t column) {
      return cell(
          *std::ranges::find_if(body(), [&](auto& row) { return !cell(row, column).empty(); }),
          column);
    };
    fail(
        "the names could be in column {} (\"{}\") or in column {} (\"{}\"); remove the extra "
        "column, "
        "or title the right one \"name\"; put a name that holds the separator in double quotes",
        columns[0] + 1, example(columns[0]), columns[1] + 1, example(columns[1]));
  }

  std::vector<Row> rows_;
  size_t width_ = 0;
  size_t first_ = 0;  ///< the row below the titles
  std::optional<size_t> index_;
  int64_t origin_ = 0;  ///< the index of class 0
  bool is_table_ = false;
};

}  // namespace

std::optional<int64_t> class_index_in(std::string_view field) {
  field = trimmed(field, " \"");
  int64_t index = 0;
  const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), index);
  field.remove_prefix(end - field.data());
  if (error != std::errc{} || index < 0 || !(field.empty() || field == ".0")) return std::nullopt;
  return index;
}

Labels labels_from_table(const std::vector<std::string_view>& lines) {
  for (const bool spaced : {true, false}) {
    for (const char separator : {'\t', ';', '|', ','}) {
      if (Labels labels = Table(lines, separator, spaced).labels(); !labels.empty()) return labels;
    }
  }
  return {};
}

}  // namespace netlap
