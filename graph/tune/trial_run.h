#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "ops/primitives/trial_inputs.h"
#include "runtime/execute/executable.h"
#include "runtime/measure/device_turn.h"

namespace netlap {

/// The device memory that trials share, so that each does not allocate its own.
struct TrialScratch {
  Arena arena;
  std::map<std::tuple<DType, double, double>, Memory> noise;  ///< by type and range
};

/// One program, loaded on the device with random inputs, to be checked and timed.
class TrialRun {
 public:
  /// One run of this length is timed well enough without repetition.
  static constexpr double kLongSeconds = 0.05;

  TrialRun(Program program, const std::map<size_t, Interval>& input_ranges, Device& device,
           TrialScratch& scratch);

  /// Runs once, and returns for each output the elements that SpotCheck names. An element that the
  /// program did not write is a NaN.
  std::vector<Tensor> spot_check();
  /// Seconds a run: the fastest of `rounds` timings, or a rough one if it is far above `best`.
  double time(double best, int rounds);
  /// The distinct names of its GPU kernels, joined by " + ".
  std::string kernel_names();

 private:
  void fill_with_noise(const Operand& operand, Interval range, int64_t first_element);

  Device& device_;
  TrialScratch& scratch_;
  Residents residents_;
  Executable executable_;
  DeviceTurn turn_;
  double first_run_seconds_ = 0;
};

/// How far a spot check is from the reference's, as the worst over the outputs. For floats that is
/// the relative L2 error, and infinite if there is a NaN or an infinity that the reference lacks.
/// For integers it is the share of elements that differ.
double spot_check_error(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected);

}  // namespace netlap
