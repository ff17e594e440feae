#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/explain/accuracy.h"
#include "tools/explain/find_fp32.h"
#include "tools/explain/statistics.h"
#include "tools/profile/record.h"
#include "tools/report/report.h"

namespace netlap {

struct Run {
  std::string name;
  ProfileRecord record;
  /// The largest relative L2 error of any output. Nothing for the reference, and where outputs
  /// were not saved or differ in shape.
  std::optional<double> output_error;
  double tolerance = 0;
  double gradient_tolerance = 0;
  Accuracy accuracy;
  std::optional<GradientAccuracy> gradients;
  std::optional<Fp32Layers> fp32_layers;  ///< with --find-fp32
  std::optional<size_t> mended;           ///< the run that keeps those layers in FP32
  bool is_quantized = false;              ///< by this comparison
};

/// Several runs of one model. Speed is measured against the first.
struct Comparison {
  std::vector<Run> runs;
  /// The run that errors are measured against. Without one, it is an untimed run in FP32.
  std::optional<size_t> reference = 0;
  bool may_reference_have_overflowed = false;
  bool interleaved = false;
  bool lacks_data = false;  ///< some runs were quantised without calibration data

  Speedup speedup(const Run& run) const {
    return speedup_of(runs.front().record.step, run.record.step, interleaved);
  }
};

/// Unless `all_layers`, the terminal shows only those that matter most.
Report report_of(const Comparison& comparison, bool all_layers);
/// A row for each run's whole step, and one for each of its layers.
Sheet sheet_of(const Comparison& comparison);
Json to_json(const Comparison& comparison);

}  // namespace netlap
