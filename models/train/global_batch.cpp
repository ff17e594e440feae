#include "models/train/global_batch.h"

#include <cmath>
#include <sstream>

namespace netlap {

GlobalBatch pool_shares(ProcessGroup& ranks, const Batch& share, bool interrupted) {
  const std::vector<double> sums =
      ranks.sum({static_cast<double>(share.samples), static_cast<double>(share.unreadable.size()),
                 interrupted ? 1.0 : 0.0, static_cast<double>(share.decoded_on_gpu)});
  GlobalBatch batch{.samples = std::llround(sums[0]),
                    .decoded_on_gpu = std::llround(sums[3]),
                    .interrupted = sums[2] > 0};
  if (sums[1] == 0) return batch;
  if (ranks.size() == 1) {
    batch.unreadable = share.unreadable;
    return batch;
  }
  std::string own;
  for (const auto& [name, reason] : share.unreadable) own += name + '\0' + reason + '\0';
  for (const std::string& text : ranks.gather(own)) {
    std::istringstream fields(text);
    for (UnreadableSample sample;
         std::getline(fields, sample.name, '\0') && std::getline(fields, sample.reason, '\0');) {
      batch.unreadable.push_back(sample);
    }
  }
  return batch;
}

}  // namespace netlap
