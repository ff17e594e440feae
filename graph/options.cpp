#include "graph/options.h"

#include <algorithm>
#include <array>

#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr std::array<std::string_view, 5> kNames = {"own", "fp32", "tf32", "fp16", "bf16"};

}  // namespace

std::string_view name_of(Precision precision) { return kNames[static_cast<size_t>(precision)]; }

Precision parse_precision(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (name == "int8" || name == "fp8") {
    fail(
        "{0} needs calibration: make a model with `netlap quantize --to {0}`, and run that with "
        "fp16",
        name);
  }
  if (found == kNames.end()) {
    fail("unknown precision \"{}\"; expected fp32, tf32, fp16 or bf16", name);
  }
  return static_cast<Precision>(found - kNames.begin());
}

}  // namespace netlap
