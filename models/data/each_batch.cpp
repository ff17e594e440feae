#include "models/data/each_batch.h"

#include <algorithm>

#include "runtime/base/notice.h"
#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"

namespace netlap {

PassResult for_each_batch(const BatchOrder& order, Device& device, const PassOptions& options,
                          const std::function<void(const Batch&)>& visit) {
  constexpr double kSecondsBetweenReports = 0.1;
  const int64_t total = std::min(order.data().size(), options.most_samples);
  Loader loader(order, device, options.workers);
  PassResult result;
  Stopwatch since_shown;
  for (int64_t i = 0; i < order.batches_an_epoch() && result.samples < total; ++i) {
    const Batch& batch = loader.next();
    for (const UnreadableSample& sample : batch.unreadable) {
      result.unreadable.push_back(sample);
      expect_few_unreadable(std::ssize(result.unreadable), order.data().size(),
                            options.most_unreadable, sample.reason);
      notice("skipping a sample: " + sample.reason);
    }
    if (batch.samples == 0) continue;
    try {
      visit(batch);
    } catch (const InputError& error) {
      fail("{}; the batch holds {}", error.what(), loader.describe_last());
    }
    result.samples += batch.samples;
    if (since_shown.seconds() < kSecondsBetweenReports) continue;
    since_shown = {};
    progress(fmt::format("{} of {} samples", std::min(result.samples, total), total));
  }
  progress("");
  return result;
}

NamedTensors inputs_in(const NamedTensors& batch, const Network& network) {
  NamedTensors inputs;
  for (const Signature& input : network.inputs()) {
    if (batch.contains(input.name)) inputs[input.name] = batch.at(input.name);
  }
  return inputs;
}

}  // namespace netlap
