#pragma once

#include <filesystem>
#include <optional>

#include "models/files/inputs.h"
#include "models/files/json.h"
#include "models/files/labels.h"
#include "tools/cli/arguments.h"
#include "tools/report/table.h"

namespace netlap {

bool has_file(const InputSources& sources, bool (*is_kind)(const std::filesystem::path&));
/// A file beside the weights or the model, where model hubs keep them; empty if there is none.
std::filesystem::path companion(const Arguments& arguments, const char* name);

/// The top classes of a run's samples, by name.
class ClassList {
 public:
  /// Reads --top and --labels. All three must outlive it.
  ClassList(const Arguments& arguments, const Network& network, const InputSources& sources);

  /// Whether a first output is to be listed as classes, and is no waveform, say.
  bool applies_to(const Tensor& output) const;

  /// The JSON of each sample's top classes.
  std::vector<Json> rank(const Tensor& scores);

  /// A table for `add_rows`, whose first column names the samples.
  static Table table(const Column& samples);
  static void add_rows(Table& table, const std::string& sample, const Json& ranked,
                       size_t most = SIZE_MAX);

 private:
  Labels find_labels(int64_t classes) const;

  const Arguments& arguments_;
  const Network& network_;
  const InputSources& sources_;
  int64_t top_;
  Labels given_;
  std::optional<int64_t> classes_of_head_;
  std::optional<Labels> labels_;  ///< settled by the first scores
};

}  // namespace netlap
