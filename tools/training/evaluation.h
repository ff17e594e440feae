#pragma once

#include "models/classes/classes.h"
#include "models/data/unreadable.h"
#include "models/evaluate/evaluator.h"
#include "models/files/json.h"
#include "tools/report/report.h"

namespace netlap {

/// All that `eval` found.
struct EvaluationRecord {
  std::string model;
  std::string data;
  DeviceInfo device;
  std::string precision;
  std::string loss;  ///< its name
  int64_t batch = 0;
  int64_t samples = 0;  ///< without the unreadable ones
  std::vector<UnreadableSample> unreadable;
  ClassNames names;
  Metrics metrics;
};

/// Those of `eval` that say what to evaluate. Python takes them too.
std::vector<OptionGroup> evaluation_options();
/// Opens the model and the data that those options name, and makes one pass.
EvaluationRecord evaluate(const Arguments& arguments);

Json to_json(const EvaluationRecord& record);
/// The terminal has the worst classes, or with `all_classes` every one.
Report report_of(const EvaluationRecord& record, bool all_classes, Formats formats);
/// A row for each class that has a label, the least accurate first.
Sheet class_sheet(const EvaluationRecord& record);

}  // namespace netlap
