#include "tools/explain/range.h"

#include <algorithm>

#include "runtime/base/text.h"
#include "tools/cli/arguments.h"

namespace netlap {
namespace {

constexpr int64_t kMostValues = 100'000;
constexpr int64_t kLargest = int64_t{1} << 48;

int64_t size(const std::string& text, int64_t least = 0) {
  return parse_integer(text, "--over", least, kLargest);
}

std::vector<int64_t> stepped(int64_t from, int64_t to, int64_t step) {
  const int64_t count = (to - from) / step + 1;
  if (count > kMostValues) {
    fail("--over makes {} points, and at most {} are allowed; give a step", count, kMostValues);
  }
  std::vector<int64_t> values;
  for (int64_t value = from; value <= to; value += step) values.push_back(value);
  return values;
}

std::vector<int64_t> multiplied(int64_t from, int64_t to, int64_t factor) {
  if (from == 0) fail("--over cannot multiply its way up from 0");
  std::vector<int64_t> values = {from};
  while (values.back() < to) {
    values.push_back(values.back() > to / factor ? to : values.back() * factor);
  }
  return values;
}

}  // namespace

Range Range::parse(const std::string& text) {
  const size_t equals = text.rfind('=');
  const std::vector<std::string> parts = split(text.substr(equals + 1), ':');
  if (equals == std::string::npos || equals == 0 || parts.empty() || parts.size() > 3) {
    fail(
        "--over expects NAME=FROM:TO, NAME=FROM:TO:STEP, NAME=FROM:TO:xFACTOR or NAME=A,B,C, "
        "but got \"{}\"",
        text);
  }
  Range range{text.substr(0, equals)};
  if (parts.size() == 1) {
    for (const std::string& value : split(parts[0], ',')) range.values.push_back(size(value));
    std::ranges::sort(range.values);
    range.values.erase(std::unique(range.values.begin(), range.values.end()), range.values.end());
    return range;
  }
  const int64_t from = size(parts[0]);
  const int64_t to = size(parts[1]);
  if (to < from) fail("--over {} ends before it starts", text);
  const std::string step = parts.size() == 3 ? parts[2] : "1";
  range.values = step.starts_with('x') ? multiplied(from, to, size(step.substr(1), 2))
                                       : stepped(from, to, size(step, 1));
  return range;
}

bool Range::is_geometric() const {
  return values.size() > 3 && values.front() > 0 && values[values.size() / 2] * 3 < values.back();
}

}  // namespace netlap
