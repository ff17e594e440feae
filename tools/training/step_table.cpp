#include "tools/training/step_table.h"

#include <array>
#include <cerrno>
#include <charconv>
#include <system_error>

#include "runtime/base/file.h"
#include "runtime/base/file_writer.h"
#include "runtime/base/text.h"
#include "tools/cli/arguments.h"
#include "tools/cli/terminal.h"

namespace netlap {
namespace {

/// Scripts read these by name. The header also tells a resumed run that the file is its own.
constexpr auto kColumns = std::to_array<std::pair<const char*, double StepRow::*>>({
    {"step", &StepRow::step},
    {"epoch", &StepRow::epoch},
    {"samples", &StepRow::samples},
    {"loss", &StepRow::loss},
    {"learning_rate", &StepRow::learning_rate},
    {"gradient_norm", &StepRow::gradient_norm},
    {"loss_scale", &StepRow::loss_scale},
    {"updated", &StepRow::updated},
    {"seconds", &StepRow::seconds},
    {"samples_per_second", &StepRow::samples_per_second},
    {"validation_loss", &StepRow::validation_loss},
    {"validation_accuracy", &StepRow::validation_accuracy},
});

std::string header() {
  return join(kColumns, ",", [](const auto& column) { return column.first; });
}

std::string line_of(const StepRow& row) {
  const auto field = [&](const auto& column) {
    const double value = row.*column.second;
    return std::isnan(value) ? "" : fmt::format("{:.9g}", value);
  };
  return join(kColumns, ",", field) + '\n';
}

/// The rows before `step`, up to any that a killed run left unfinished.
std::vector<StepRow> rows_before(const std::string& path, double step) {
  std::ifstream file(path);
  std::string line;
  std::vector<StepRow> rows;
  if (!std::getline(file, line) || line.find(header()) == std::string::npos) return rows;
  while (std::getline(file, line) && !file.eof()) {
    const std::vector<std::string> fields = split(line, ',');
    if (fields.size() != kColumns.size()) break;
    StepRow row;
    for (size_t i = 0; i < fields.size(); ++i) {
      double& value = row.*kColumns[i].second = NAN;
      std::from_chars(fields[i].data(), fields[i].data() + fields[i].size(), value);
    }
    if (!(row.step < step)) break;
    rows.push_back(row);
  }
  return rows;
}

}  // namespace

StepTable::StepTable(std::string path, double first_step) : path_(std::move(path)) {
  const bool is_stream = path_ == "-" || is_special_file(path_);
  if (!is_stream) {
    earlier_ = rows_before(path_, first_step);
    write_file(path_, header() + '\n' + join(earlier_, "", line_of));
  }
  if (path_ != "-") file_.open(path_, std::ios::app);
  if (is_stream) append(header() + '\n');
}

void StepTable::add(const StepRow& row) { append(line_of(row)); }

void StepTable::append(const std::string& text) {
  if (path_ == "-") return write_stdout(text);
  if (file_ << text << std::flush) return;
  fail("cannot write {}: {}", path_, std::generic_category().message(errno));
}

}  // namespace netlap
