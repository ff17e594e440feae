#pragma once

#include "models/quantize/quantizer.h"
#include "tools/cli/arguments.h"

namespace netlap {

/// I8 for "int8" and F8E4M3 for "fp8"; nothing for any other name.
std::optional<DType> quantized_type_named(std::string_view name);

/// --calibrator, --percentile, --samples, --symmetric, --keep-float.
OptionGroup calibration_options();

/// A quantised model is in inference mode, so the one that it is compared with must be too.
Network read_for_inference(const Arguments& arguments);

/// The batches that a model is calibrated on.
struct CalibrationData {
  std::vector<NamedTensors> batches;
  int64_t samples = 0;

  /// A random choice from --data, the same on every run.
  static CalibrationData read(const Arguments& arguments, const Network& network, Backend& backend);
};

/// Under the calibration options.
Quantizer calibrate(const Arguments& arguments, const Network& network, DType to,
                    const CalibrationData& data, const std::shared_ptr<Backend>& backend);

}  // namespace netlap
