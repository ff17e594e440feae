#pragma once

#include <cmath>
#include <fstream>
#include <string>
#include <vector>

namespace netlap {

/// One optimizer step. A value that it does not have is NaN.
struct StepRow {
  double step = 0;
  double epoch = 0;
  double samples = 0;
  double loss = 0;
  double learning_rate = 0;
  double gradient_norm = 0;
  double loss_scale = 1;
  double updated = 0;  ///< 0 if loss scaling skipped the update, and else 1
  double seconds = 0;
  double samples_per_second = 0;
  double validation_loss = NAN;  ///< of the last step of an epoch
  double validation_accuracy = NAN;
};

/// A CSV file that grows by one whole row at a time, so that it can be read while it is written.
class StepTable {
 public:
  /// `path` may be "-" for stdout. The file is replaced, but if it is the table of a run that is
  /// being resumed, its rows before `first_step` stay.
  StepTable(std::string path, double first_step);

  /// The rows that stayed.
  const std::vector<StepRow>& earlier() const { return earlier_; }
  /// Throws an InputError if the row cannot be written.
  void add(const StepRow& row);

 private:
  void append(const std::string& text);

  std::string path_;
  std::ofstream file_;
  std::vector<StepRow> earlier_;
};

}  // namespace netlap
