#include "tools/quantize/error_budget.h"

#include <algorithm>
#include <cmath>

#include "models/model.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// The time of each layer's launches. A launch that does several layers is shared among them.
std::vector<double> layer_seconds(const Quantizer& quantizer, const std::set<size_t>& quantized,
                                  const NamedTensors& batch, const CompileOptions& options,
                                  const std::shared_ptr<Backend>& backend) {
  const std::vector<WeightedLayer>& layers = quantizer.layers();
  std::vector<double> seconds(layers.size());
  Model model(quantizer.quantized(quantized), backend, options);
  for (const OpProfile& op : model.profile(batch, {0.1, 0.2}).ops) {
    std::vector<size_t> sharers;
    for (size_t i = 0; i < layers.size(); ++i) {
      const auto& sources = op.info.origin.sources();
      if (std::ranges::count(sources, layers[i].source.name, &Source::name) > 0)
        sharers.push_back(i);
    }
    for (const size_t i : sharers) seconds[i] += op.seconds / static_cast<double>(sharers.size());
  }
  return seconds;
}

}  // namespace

OutputError::OutputError(const Network& original, std::span<const NamedTensors> batches,
                         Precision precision, std::shared_ptr<Backend> backend)
    : batches_(batches), precision_(precision), backend_(std::move(backend)) {
  Model model(original, backend_, {.tune = false});
  model.set_lengths(Lengths::Exact);
  for (const NamedTensors& batch : batches) expected_.push_back(model.run(batch));
}

double OutputError::of(const Network& network, size_t most_batches) const {
  Model model(network, backend_, {.precision = precision_, .tune = false});
  model.set_lengths(Lengths::Exact);
  std::vector<double> differences(expected_.front().size());
  std::vector<double> sizes(differences.size());
  for (size_t batch = 0; batch < std::min(most_batches, batches_.size()); ++batch) {
    const std::vector<Tensor> outputs = model.run(batches_[batch]);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].shape() != expected_[batch][i].shape()) return HUGE_VAL;
      const std::vector<double> found = outputs[i].to_vector<double>();
      const std::vector<double> wanted = expected_[batch][i].to_vector<double>();
      const auto weigh = [&](double x) { return is_float(outputs[i].dtype()) ? x * x : 1; };
      for (size_t j = 0; j < found.size(); ++j) {
        if (found[j] != wanted[j]) differences[i] += weigh(found[j] - wanted[j]);
        if (std::isfinite(wanted[j])) sizes[i] += weigh(wanted[j]);
      }
    }
  }
  double worst = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (std::isnan(differences[i])) return HUGE_VAL;
    if (differences[i] == 0) continue;
    const double share = differences[i] / sizes[i];
    worst = std::max(worst, is_float(expected_[0][i].dtype()) ? std::sqrt(share) : share);
  }
  return worst;
}

Selected select_layers(const Quantizer& quantizer, const OutputError& error, double max_error,
                       const NamedTensors& batch, const CompileOptions& options,
                       const std::shared_ptr<Backend>& backend) {
  const std::set<size_t> all = quantizer.eligible();
  Selected selected{all, error.of(quantizer.quantized(all))};
  if (selected.error <= max_error) return selected;

  progress("timing the layers");
  const std::vector<double> before = layer_seconds(quantizer, {}, batch, options, backend);
  const std::vector<double> after = layer_seconds(quantizer, all, batch, options, backend);
  std::map<size_t, double> price;
  for (const size_t i : all) {
    progress(fmt::format("measuring the error of layer {} of {}", price.size() + 1, all.size()));
    const LayerTrade trade{error.of(quantizer.quantized({i}), 1), before[i] - after[i]};
    selected.trades[i] = trade;
    // Independent errors add as squares. Among layers that save nothing, the size of each decides.
    constexpr double kLeastSaving = 0.01;
    price[i] = trade.error * trade.error /
               std::max({trade.saved_seconds, kLeastSaving * before[i], 1e-12});
  }
  std::vector<size_t> order(all.begin(), all.end());
  std::ranges::stable_sort(order, {}, [&](size_t i) { return price[i]; });

  // Bisects for the most layers, from the cheapest on, that keep within the error.
  int64_t fits = 0;
  for (int64_t fails = std::ssize(order); fails - fits > 1;) {
    const int64_t count = (fits + fails) / 2;
    progress(fmt::format("trying {} layers of {}", count, order.size()));
    const std::set<size_t> layers(order.begin(), order.begin() + count);
    const double found = error.of(quantizer.quantized(layers));
    (found <= max_error ? fits : fails) = count;
    if (found <= max_error) std::tie(selected.layers, selected.error) = std::pair(layers, found);
  }
  progress("");
  if (fits > 0) return selected;
  const size_t best = std::ranges::min(all, {}, [&](size_t i) { return selected.trades[i].error; });
  selected.layers = {best};
  selected.error = error.of(quantizer.quantized(selected.layers));
  if (selected.error > max_error) {
    fail(
        "no layer can be quantised within --max-error {}: the least harmful one, \"{}\", gives "
        "{:.2g}",
        max_error, quantizer.layers()[best].source.name, selected.error);
  }
  return selected;
}

}  // namespace netlap
