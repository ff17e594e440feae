#include "tools/profile/record.h"

#include <algorithm>

namespace netlap {

std::string OpRecord::name() const {
  const std::vector<Source>& sources = info.origin.sources();
  return sources.empty() || sources[0].name.empty() ? info.op : sources[0].name;
}

std::string OpRecord::layer() const {
  const std::string module = info.origin.layer();
  return module.empty() ? name() : module;
}

std::vector<std::string> OpRecord::nodes() const {
  std::vector<std::string> names;
  for (const Source& source : info.origin.sources()) names.push_back(source.name);
  return names;
}

double OpRecord::useful_share() const {
  const Decision* decision = info.origin.decision();
  return decision != nullptr ? decision->useful_share : 1;
}

bool OpRecord::is_product() const {
  return info.op.starts_with("Conv") || info.op.starts_with("MatMul") ||
         info.op.starts_with("Attention") || info.op.starts_with("Recurrent");
}

double ProfileRecord::op_seconds() const {
  double sum = 0;
  for (const OpRecord& op : ops) sum += op.seconds;
  return sum;
}

std::optional<Roofline> roofline_of(const OpRecord& op, const DeviceInfo& device) {
  const double peak = device.peak_flops(op.info.math);
  if (device.bytes_per_second <= 0 || (op.info.flops > 0 && peak <= 0)) return std::nullopt;
  const double moving = static_cast<double>(op.info.bytes) / device.bytes_per_second;
  const double computing = op.info.flops > 0 ? op.info.flops / peak : 0;
  return Roofline{std::max(moving, computing), moving >= computing};
}

void compute_overlaps(ProfileRecord& record) {
  std::vector<Span> spans = record.timeline;
  const std::vector<double> shares = share_out(spans, record.ops.size());
  std::ranges::stable_sort(spans, {}, &Span::start);
  std::vector<double> running(shares.size());
  std::vector<double> ends(shares.size());
  for (const Span& span : spans) {
    double& end = ends[span.launch];
    running[span.launch] += std::max(span.end, end) - std::max(span.start, end);
    end = std::max(end, span.end);
  }
  for (size_t i = 0; i < shares.size(); ++i) {
    record.ops[i].overlap = shares[i] > 0 ? std::max(running[i] / shares[i], 1.0) : 1;
  }
}

}  // namespace netlap
