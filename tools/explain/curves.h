#pragma once

#include <string>
#include <vector>

#include "tools/explain/cliffs.h"
#include "tools/explain/range.h"
#include "tools/profile/record.h"
#include "tools/report/plot.h"
#include "tools/report/report.h"

namespace netlap {

/// All that a sweep keeps of one size, so that a thousand of them take little memory.
struct Point {
  int64_t value = 0;
  StepTime step;  ///< without its samples
  double flops = 0;
  int64_t bytes = 0;  ///< of the inputs and outputs
  int64_t peak_bytes = 0;
  std::string engine;  ///< of the launch with the most work
  bool device_was_shared = false;

  double work() const { return flops > 0 ? flops : static_cast<double>(bytes); }
};

/// A value on each side of a cliff.
struct BeforeAfter {
  std::string before;
  std::string after;
};

/// The layer that contributes most to a cliff, and what changed in it.
struct CliffCause {
  std::string layer;
  BeforeAfter engine;
  BeforeAfter kernels;
  std::string why;  ///< why the slower side is slow

  static CliffCause of(const ProfileRecord& before, const ProfileRecord& after);
};

struct Curve {
  std::string name;               ///< empty if it is the only one
  std::optional<int64_t> second;  ///< the value of the second size, if two are swept
  std::vector<Point> points;
  std::vector<Cliff> cliffs;
  std::vector<CliffCause> causes;  ///< one per cliff
  /// The points with a jump before them that a second timing did not show. It is no cliff.
  std::vector<size_t> unconfirmed;

  /// Sets `cliffs`, and `causes` with only the engines on each side.
  void mark_cliffs();
};

struct Sweep {
  std::string model;
  bool training = false;
  DeviceInfo device;
  std::vector<Range> ranges;  ///< one or two; the first runs along the curves
  std::vector<Curve> curves;
  std::vector<std::string> failures;  ///< a line for each point that could not be run
};

Plot plot_of(const Sweep& sweep);
/// Unless `all_points`, the terminal lists the points of short sweeps only.
Report report_of(const Sweep& sweep, bool all_points);
/// A row for each point of each curve.
Sheet sheet_of(const Sweep& sweep);
Json to_json(const Sweep& sweep);

}  // namespace netlap
