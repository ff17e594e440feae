#include "tools/profile/record.h"

#include <algorithm>

namespace netlap {

double ProfileRecord::op_seconds() const {
  double sum = 0;
  for (const OpRecord& op : ops) sum += op.seconds;
  return sum;
}

std::optional<Roofline> roofline_of(const OpRecord& op, const DeviceInfo& device) {
  const double peak = device.peak_flops(op.math);
  if (device.bytes_per_second <= 0 || (op.flops > 0 && peak <= 0)) return std::nullopt;
  const double moving = static_cast<double>(op.bytes) / device.bytes_per_second;
  const double computing = op.flops > 0 ? op.flops / peak : 0;
  return Roofline{std::max(moving, computing), moving >= computing};
}

OpRecord record_of(const OpProfile& op) {
  const LaunchInfo& info = op.info;
  std::vector<std::string> nodes;
  for (const Source& source : info.origin.sources()) nodes.push_back(source.name);
  const std::string name = nodes.empty() || nodes[0].empty() ? info.op : nodes[0];
  const std::string layer = info.origin.layer();
  const Decision* decision = info.origin.decision();
  return {.name = name,
          .layer = layer.empty() ? name : layer,
          .op = info.op,
          .detail = info.detail,
          .phase = info.origin.phase(),
          .nodes = std::move(nodes),
          .inputs = op.inputs,
          .outputs = op.outputs,
          .note = info.note,
          .engine = info.engine,
          .kernels = op.kernels,
          .tensor_cores = info.tensor_cores,
          .deterministic = info.deterministic,
          .on_host = info.on_host,
          .math = info.math,
          .workspace_bytes = op.workspace_bytes,
          .engine_choice = info.engine_choice,
          .region_choice = info.region_choice,
          .useful_share = decision != nullptr ? decision->useful_share : 1,
          .seconds = op.seconds,
          .flops = info.flops,
          .bytes = info.bytes};
}

void note_overlaps(ProfileRecord& record) {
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
