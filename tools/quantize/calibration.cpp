#include "tools/quantize/calibration.h"

#include "models/data/each_batch.h"
#include "models/onnx/training_mode.h"
#include "ops/launch/backend.h"
#include "runtime/base/text.h"
#include "tools/cli/data_options.h"
#include "tools/cli/shared_options.h"

namespace netlap {
namespace {

constexpr int64_t kUsualSamples = 512;

QuantizeOptions read_quantize_options(const Arguments& arguments, DType to) {
  QuantizeOptions options{.to = to,
                          .symmetric = arguments.has("symmetric"),
                          .smooth = !arguments.has("no-smooth"),
                          .keep_float = arguments.text("keep-float")};
  // A float's steps grow with its size, so a rare large value costs the small ones nothing.
  const bool clips = !is_float(to) || arguments.has("percentile");
  const std::string name = arguments.text("calibrator", clips ? "percentile" : "max");
  const std::map<std::string, Calibrator> calibrators = {{"max", Calibrator::Max},
                                                         {"percentile", Calibrator::Percentile},
                                                         {"entropy", Calibrator::Entropy}};
  if (!calibrators.contains(name)) {
    fail("--calibrator is \"{}\"; expected max, percentile or entropy", name);
  }
  options.calibrator = calibrators.at(name);
  if (arguments.has("percentile") && options.calibrator != Calibrator::Percentile) {
    fail("--percentile has no effect with --calibrator {}", name);
  }
  options.percentile = arguments.number("percentile", options.percentile);
  if (options.percentile <= 50 || options.percentile > 100) {
    fail("--percentile is {}; expected more than 50 and at most 100", options.percentile);
  }
  return options;
}

}  // namespace

std::optional<DType> quantized_type_named(std::string_view name) {
  if (name == "int8") return DType::I8;
  return name == "fp8" ? std::optional(DType::F8E4M3) : std::nullopt;
}

OptionGroup calibration_options() {
  return {"Calibration",
          {{"calibrator", "max|percentile|entropy",
            "How an activation's range is chosen (default: percentile; fp8: max)"},
           {"percentile", "P", "The share of magnitudes that the range holds (default: 99.999)"},
           {"samples", "N", "Samples to calibrate on (default: 512)"},
           {"symmetric", "", "Give no activation a zero point, as TensorRT and cuDNN require"},
           {"no-smooth", "", "Do not even out the channels of INT8 inputs (SmoothQuant)"},
           {"keep-float", "REGEX", "Do not quantise the layers whose name or module matches"}}};
}

Network read_for_inference(const Arguments& arguments) {
  return Network(onnx::for_inference(read_network(arguments).document()));
}

CalibrationData CalibrationData::read(const Arguments& arguments, const Network& network,
                                      Backend& backend) {
  read_quantize_options(arguments, DType::I8);  // so that a wrong one is reported at once
  const DataSources sources = read_data_sources(arguments, "quantize");
  Batching batching = read_batching(arguments, network);
  batching.shuffle = true;
  const PassOptions pass{read_workers(arguments), read_most_unreadable(arguments),
                         arguments.integer("samples", kUsualSamples, 1)};
  if (!batching.fixed_size && !arguments.has("batch")) {
    batching.size = std::min(batching.size, pass.most_samples);
  }
  CalibrationData data;
  const auto keep = [&](const Batch& batch) {
    // The loader reuses its memory.
    for (auto& [name, value] : data.batches.emplace_back(inputs_in(batch.tensors, network))) {
      value = value.clone();
    }
  };
  const BatchOrder order(open_split(network, sources, Split::Training).data, batching);
  data.samples = for_each_batch(order, backend.device(), pass, keep).samples;
  if (data.batches.empty()) fail("{} has no readable sample", sources.training.string());
  return data;
}

Quantizer calibrate(const Arguments& arguments, const Network& network, DType to,
                    const CalibrationData& data, const std::shared_ptr<Backend>& backend) {
  return {network, data.batches, read_quantize_options(arguments, to), backend};
}

}  // namespace netlap
