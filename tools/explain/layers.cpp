#include "tools/explain/layers.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "runtime/base/text.h"
#include "tools/explain/symptoms.h"

namespace netlap {
namespace {

using Key = std::pair<Phase, std::string>;

/// Maps each layer that has a launch of its own in `separate`, but not in `fused`, to the layer
/// that it was fused into.
void find_fusions(const ProfileRecord& separate, const ProfileRecord& fused,
                  std::map<Key, Key>& fused_into) {
  std::set<Key> layers;
  std::map<Key, Key> layer_of_node;
  for (const OpRecord& op : fused.ops) {
    layers.emplace(op.phase(), op.layer());
    for (const std::string& node : op.nodes())
      layer_of_node.emplace(Key{op.phase(), node}, Key{op.phase(), op.layer()});
  }
  for (const OpRecord& op : separate.ops) {
    const auto fused_layer = layer_of_node.find({op.phase(), op.name()});
    if (fused_layer != layer_of_node.end() && !layers.contains({op.phase(), op.layer()})) {
      fused_into.emplace(Key{op.phase(), op.layer()}, fused_layer->second);
    }
  }
}

double copy_seconds(const LayerWork& work) {
  double seconds = 0;
  for (const OpRecord* op : work.ops) seconds += is_copy(*op) ? op->seconds : 0;
  return seconds;
}

/// A reason among the copies and other launches around the main op, if they account for over half
/// of the difference.
std::optional<std::string> reason_in_overheads(const LayerChange& change) {
  const double difference = -change.saved_seconds();
  if (!change.gained() && !change.lost()) return {};
  const double copies = copy_seconds(change.after) - copy_seconds(change.before);
  if (copies / difference > 0.5) {
    return fmt::format("{} {} in copies", format_seconds(std::abs(copies)),
                       copies > 0 ? "more" : "less");
  }
  const double main = change.after.main()->seconds - change.before.main()->seconds;
  if (main / difference > 0.5 || change.before.ops.size() == change.after.ops.size()) return {};
  return fmt::format("{} launch{} in place of {}", change.after.ops.size(),
                     change.after.ops.size() == 1 ? "" : "es", change.before.ops.size());
}

std::string reason_for_gain(const LayerChange& change, const ProfileRecord& record) {
  const OpRecord& was = *change.before.main();
  const OpRecord& now = *change.after.main();
  if (now.info.tensor_cores && !was.info.tensor_cores) return "now on the tensor cores";
  if (misalignment(was) && !misalignment(now) && record.device.kind == DeviceKind::Cuda) {
    return now.useful_share() < 1 ? "padded to aligned sizes" : "its sizes are aligned now";
  }
  if (strided_operand(was) && !strided_operand(now)) return "reads a dense copy now";
  if (now.is_product() && now.info.flops < 0.9 * was.info.flops) return "less work";
  const bool fewer_bytes =
      static_cast<double>(now.info.bytes) < 0.9 * static_cast<double>(was.info.bytes);
  const std::optional<Roofline> roofline = roofline_of(now, record.device);
  const bool memory_bound = roofline ? roofline->memory_bound : !now.is_product();
  if (fewer_bytes && memory_bound) {
    return fmt::format("moves {} in place of {}", format_bytes(now.info.bytes),
                       format_bytes(was.info.bytes));
  }
  if (now.info.tensor_cores && now.info.math != was.info.math) return "16-bit tensor cores";
  if (change.before.engine() != change.after.engine()) return "runs as " + change.after.engine();
  return fewer_bytes ? "the same engine, on less data" : "the same work on the same engine";
}

/// Why a layer is slow in itself, apart from any comparison; empty if no reason is evident.
std::string symptom_of(const LayerWork& work, const ProfileRecord& record) {
  if (work.ops.empty()) return "";
  const OpRecord& op = *work.main();
  if (op.info.on_host) return "runs on the CPU";
  if (copy_seconds(work) > work.seconds() / 3) {
    return fmt::format("{} is spent in copies", format_seconds(copy_seconds(work)));
  }
  if (op.is_product() && strided_operand(op)) return "reads a strided view in place";
  if (record.device.kind != DeviceKind::Cuda) return "";
  if (work.seconds() < 8e-6) return "too small to fill the card";
  // Tensor cores would not help an op that is memory-bound even without them.
  const bool memory_bound = op.info.math == Math::Fp32 &&
                            roofline_of(op, record.device).value_or(Roofline{}).memory_bound;
  if (const auto obstacle = tensor_core_obstacle(op, record); obstacle && !memory_bound) {
    return "off the tensor cores: " + obstacle->cause;
  }
  if (op.useful_share() < 0.9)
    return fmt::format("{:.0f}% of its work is padding", 100 * (1 - op.useful_share()));
  return misalignment(op).value_or("");
}

std::string reason_for_no_gain(const LayerChange& change, const ProfileRecord& record) {
  const OpRecord& was = *change.before.main();
  const OpRecord& now = *change.after.main();
  if (now.is_product() && now.info.flops > 1.1 * was.info.flops) return "more work";
  if (!change.symptom.empty()) return change.symptom;
  const bool narrow = is_16_bit_float(operand_type(now));
  if (record.device.kind == DeviceKind::Cpu && narrow && operand_type(was) != operand_type(now)) {
    return "the CPU converts 16-bit data and computes in FP32";
  }

  if (change.before.engine() != change.after.engine()) return "runs as " + change.after.engine();
  if (!narrow && record.precision.ends_with("16")) return "stays in FP32";
  if (now.info.bytes > was.info.bytes) return "moves more data";
  return "the same work on the same engine";
}

std::string reason(const LayerChange& change, const ProfileRecord& after) {
  if (change.after.ops.empty()) return "no longer there";
  if (change.before.ops.empty()) {
    const OpRecord& added = *change.after.main();
    return "new: " +
           (added.info.note.empty() ? added.info.op + ' ' + added.info.detail : added.info.note);
  }
  if (change.before.main()->info.on_host && !change.after.main()->info.on_host)
    return "now on the GPU";
  if (const auto overheads = reason_in_overheads(change)) return *overheads;
  return change.gained() ? reason_for_gain(change, after) : reason_for_no_gain(change, after);
}

std::string input_shapes(const ProfileRecord& record) {
  return join(record.inputs, ", ",
              [](const PortRecord& port) { return to_string(port.type.shape); });
}

}  // namespace

double LayerWork::seconds() const {
  double sum = 0;
  for (const OpRecord* op : ops) sum += op->seconds;
  return sum;
}

const OpRecord* LayerWork::main() const {
  const auto weight = [](const OpRecord* op) { return std::pair(op->is_product(), op->seconds); };
  return ops.empty() ? nullptr : std::ranges::max(ops, {}, weight);
}

std::string LayerWork::engine() const {
  return ops.empty() ? "" : engine_label(main()->info.engine, main()->info.region_choice);
}

std::string LayerWork::kernels() const { return ops.empty() ? "" : kernel_names(*main()); }

std::string LayerChange::label() const {
  return phase == Phase::Forward ? layer : fmt::format("{} ({})", layer, name_of(phase));
}

std::string engine_label(const std::string& engine, const Choice& region) {
  const bool as_written =
      region.winner.empty() ||
      (!region.candidates.empty() && region.candidates.front().name == region.winner);
  return as_written ? engine : region.winner + ": " + engine;
}

std::vector<LayerChange> match_layers(const ProfileRecord& before, const ProfileRecord& after) {
  std::map<Key, Key> fused_into;
  find_fusions(before, after, fused_into);
  find_fusions(after, before, fused_into);
  std::vector<LayerChange> changes;
  std::map<Key, size_t> rows;
  const auto row_of = [&](const OpRecord& op) -> LayerChange& {
    Key key{op.phase(), op.layer()};
    if (const auto target = fused_into.find(key); target != fused_into.end()) key = target->second;
    const auto [row, added] = rows.emplace(key, changes.size());
    if (added) changes.push_back({key.second, key.first});
    return changes[row->second];
  };
  for (const OpRecord& op : before.ops) row_of(op).before.ops.push_back(&op);
  for (const OpRecord& op : after.ops) row_of(op).after.ops.push_back(&op);
  for (LayerChange& change : changes) {
    change.symptom = symptom_of(change.after, after);
    change.why = reason(change, after);
  }
  return changes;
}

std::vector<std::string> mismatches(const ProfileRecord& before, const ProfileRecord& after) {
  std::vector<std::string> found;
  const auto differs = [&](const char* what, const auto& a, const auto& b) {
    if (a != b) found.push_back(fmt::format("the {}: {} against {}", what, a, b));
  };
  const auto step = [](const ProfileRecord& record) {
    return record.training ? "training" : "inference";
  };
  differs("batch differs", before.batch, after.batch);
  differs("input shapes differ", input_shapes(before), input_shapes(after));
  differs("steps differ", std::string(step(before)), std::string(step(after)));
  differs("devices differ", before.device.name, after.device.name);
  differs("libraries differ", before.device.libraries, after.device.libraries);
  if (before.device.kind == DeviceKind::Cpu && after.device.kind == DeviceKind::Cpu) {
    differs("thread counts differ", before.threads, after.threads);
  }
  return found;
}

}  // namespace netlap
