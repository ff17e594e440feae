#include "models/onnx/operators.h"

#include <gtest/gtest.h>

#include <cstdlib>

#include "models/onnx/contrib/contrib.h"
#include "models/onnx/model_file.h"
#include "runtime/base/file.h"

namespace netlap::onnx {
namespace {

/// The opset from which on the operator can be imported, if there is one.
std::optional<int> first_supported(const std::string& name) {
  std::optional<int> first;
  for (int opset = kNewestOpset; opset >= kOldestOpset; --opset) {
    const Operator* row = find_operator(name, opset);
    if ((!row || row->kind == Operator::Composed) && !has_standard_function(name, opset)) break;
    first = opset;
  }
  return first;
}

std::string_view columns_of(const Operator* row) {
  if (!row) return "expanded | expanded | expanded";
  if (row->kind == Operator::Planned) return "planned | planned | no";
  return row->kind == Operator::Smooth ? "yes | yes | yes" : "yes | yes | no";
}

std::string operator_table() {
  std::string table = "\n| Operator | Opsets | CPU | GPU | Gradient |\n|---|---|---|---|---|\n";
  Names missing;
  for (const auto& [name, since] : standard_operators()) {
    if (const std::optional<int> first = first_supported(name)) {
      table += fmt::format("| {} | {}+ | {} |\n", name, *first,
                           columns_of(find_operator(name, kNewestOpset)));
    } else {
      missing.push_back(name);
    }
  }
  return table + "\nNot supported:\n\n- " + join(missing, "\n- ") + '\n';
}

TEST(Operators, BeginWhereTheStandardSays) {
  const std::map<std::string, int> standard = standard_operators();
  for (const Operator& row : all_operators()) {
    EXPECT_EQ(row.since, std::max(standard.at(std::string(row.name)), kOldestOpset)) << row.name;
  }
}

TEST(Operators, OutsideTheStandardAreNamedInTheManual) {
  const std::filesystem::path path = "docs/operators.md";
  if (!exists(path)) GTEST_SKIP() << "not run from the project's folder";
  const std::string manual = read_file(path);
  for (const Operator& row : contrib_operators()) {
    const std::string_view name = row.name.substr(row.name.rfind('.') + 1);
    EXPECT_NE(manual.find(fmt::format("`{}`", name)), std::string::npos) << row.name;
  }
}

TEST(Operators, AreListedInTheManual) {
  const std::filesystem::path path = "docs/operators.md";
  if (!exists(path)) GTEST_SKIP() << "not run from the project's folder";
  const std::string manual = read_file(path);
  const std::string current = manual.substr(0, manual.find("-->\n") + 4) + operator_table();
  if (std::getenv("NETLAP_UPDATE_DOCS")) write_file(path, current);
  EXPECT_EQ(read_file(path), current);
}

}  // namespace
}  // namespace netlap::onnx
