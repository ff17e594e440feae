#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace netlap {

/// While it lives, reading one of the files that a command is going to replace is an error. Only
/// the readers know all that a command reads: external data, say, is named by no option.
class PlannedOutputs {
 public:
  /// The files, each with the option that names it. Make it before any other thread reads.
  explicit PlannedOutputs(std::map<std::filesystem::path, std::string> writers);
  PlannedOutputs(const PlannedOutputs&) = delete;
  PlannedOutputs& operator=(const PlannedOutputs&) = delete;
  ~PlannedOutputs();

  /// Every reader calls this first. Throws an InputError.
  static void expect_spared(const std::filesystem::path& input);
};

}  // namespace netlap
