#pragma once

#include <span>

#include "graph/options.h"
#include "tools/quantize/calibration.h"

namespace netlap {

/// Measures how far a network's outputs are from those of the original, on a few batches.
class OutputError {
 public:
  /// The original runs in its own precision, and the others in `precision`.
  OutputError(const Network& original, std::span<const NamedTensors> batches, Precision precision,
              std::shared_ptr<Backend> backend);

  /// The largest relative L2 error of any output, over the first `most_batches` batches. That of
  /// integers, such as labels, is the share of them that differ.
  /// Infinite if a result is NaN, or has another shape.
  double of(const Network& network, size_t most_batches = SIZE_MAX) const;

 private:
  std::span<const NamedTensors> batches_;
  Precision precision_;
  std::shared_ptr<Backend> backend_;
  std::vector<std::vector<Tensor>> expected_;
};

/// What quantising one layer does.
struct LayerTrade {
  double error = 0;          ///< of the outputs, if no other layer is quantised
  double saved_seconds = 0;  ///< of a step; may be negative
};

struct Selected {
  std::set<size_t> layers;
  double error = 0;
  std::map<size_t, LayerTrade> trades;  ///< empty unless some layers had to be left out
};

/// The eligible layers, without those that cost the most error for the time that they save, so that
/// the outputs' error is at most `max_error`. Steps are timed on `batch` under `options`. Throws an
/// InputError if no layer can be quantised within that error.
Selected select_layers(const Quantizer& quantizer, const OutputError& error, double max_error,
                       const NamedTensors& batch, const CompileOptions& options,
                       const std::shared_ptr<Backend>& backend);

}  // namespace netlap
