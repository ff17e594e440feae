#include "runtime/base/planned_outputs.h"

#include "runtime/base/text.h"

namespace netlap {
namespace {

std::map<std::filesystem::path, std::string>& planned() {
  static std::map<std::filesystem::path, std::string> writers;
  return writers;
}

}  // namespace

PlannedOutputs::PlannedOutputs(std::map<std::filesystem::path, std::string> writers) {
  planned() = std::move(writers);
}

PlannedOutputs::~PlannedOutputs() { planned().clear(); }

void PlannedOutputs::expect_spared(const std::filesystem::path& input) {
  for (const auto& [output, option] : planned()) {
    if (std::error_code ignored; std::filesystem::equivalent(input, output, ignored)) {
      fail("--{} would replace {}, which this command reads", option, input.string());
    }
  }
}

}  // namespace netlap
