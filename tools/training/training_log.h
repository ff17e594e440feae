#pragma once

#include <map>
#include <optional>

#include "models/files/json.h"
#include "models/train/fit.h"
#include "runtime/base/stopwatch.h"
#include "tools/cli/arguments.h"
#include "tools/training/step_table.h"

namespace netlap {

/// --json, --csv, --html.
OptionGroup log_options();

/// All that `train` tells of a run: a line for each epoch, and the files of `log_options`.
class TrainingLog {
 public:
  /// All three must outlive it.
  TrainingLog(const Arguments& arguments, const Trainer& trainer, const BatchOrder& training)
      : arguments_(arguments), trainer_(trainer), training_(training) {}

  /// Sets the callbacks for batches, epochs and unreadable samples.
  void listen_to(FitOptions& run);
  void finish(const FitResult& result);

 private:
  void add_batch(const BatchReport& batch);
  void add_epoch(const EpochReport& epoch);
  /// Logs the step in `row_`, if all its batches have been trained on.
  void end_row();
  /// `status` is empty for a run that has finished.
  void write_page(const std::string& status);
  Json json(const FitResult& result) const;

  const Arguments& arguments_;
  const Trainer& trainer_;
  const BatchOrder& training_;

  Json epochs_ = Json::array();
  std::vector<double> losses_;
  std::map<std::string, std::string> unreadable_;  ///< the reasons, by sample

  /// The last row of an epoch waits here for its validation.
  StepRow row_;
  bool row_is_whole_ = false;
  std::optional<StepTable> table_;  ///< opened at the first row, so a refused run spoils no file
  std::vector<StepRow> rows_;       ///< for the page
  Stopwatch since_page_;
};

}  // namespace netlap
