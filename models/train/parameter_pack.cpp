#include "models/train/parameter_pack.h"

#include <algorithm>
#include <cstring>

#include "graph/ir/leaves.h"
#include "graph/ir/rewrite.h"
#include "ops/primitives/conv.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr std::string_view kBufferPrefix = "netlap.flat.";
constexpr std::string_view kLeafPrefix = "netlap.leaf.";

/// The elements that a parameter takes, so that the next starts on 16 bytes as the libraries need.
/// No more than that, since each gap in the flat gradient costs a launch to clear.
int64_t padded_count(const Shape& shape) { return round_up(element_count(shape), 8); }

/// Whether a parameter's size keeps the 128-byte alignment of tensor-core loads.
bool is_aligned(const Shape& shape) { return padded_count(shape) % 64 == 0; }

/// The elements in the type and order that a buffer holds them in.
Tensor laid_out(const Tensor& value, DType dtype, const Axes& order) {
  const Tensor converted = value.cast(dtype);
  if (value.count() == 0) return converted;
  return cpu::materialize({converted, View::row_major(converted.type())}, order);
}

/// The float type that a node casts to, if it is such a cast.
std::optional<DType> float_cast(const Node& node) {
  const auto* op = node.as<Pointwise>();
  return op && op->fn == Fn::Cast && is_float(op->to) ? std::optional(op->to) : std::nullopt;
}

/// How the layers read a parameter.
struct Usage {
  const Variable* variable = nullptr;
  std::optional<DType> dtype;
  bool as_filter = false;
  int first_use = -1;  ///< a node

  void note(DType read_as) {
    dtype = !dtype || dtype == read_as ? read_as : widened(variable->initial.dtype());
  }
};

/// By node, so in the order of the forward pass.
std::map<int, Usage> find_usage(const Graph& graph, Value scored) {
  std::vector<bool> live(graph.size());
  live[scored.node] = true;
  for (int i = scored.node; i >= 0; --i) {
    if (!live[i]) continue;
    for (const Value input : graph.nodes[i].inputs) live[input.node] = true;
  }
  std::map<int, Usage> found;
  ValueMap<Usage*> source;  // of each parameter, and of the views and casts of one
  for (int i = 0; i <= scored.node; ++i) {
    const Node& node = graph.nodes[i];
    if (!live[i]) continue;
    if (const auto* variable = node.as<Variable>(); variable && variable->trainable) {
      source[{i}] = &(found[i] = {variable});
    } else if (node.op.is_view() || float_cast(node)) {
      source[{i}] = source.at(node.input(0));
      continue;
    }
    for (size_t k = 0; k < node.inputs.size(); ++k) {
      Usage* usage = source.at(node.input(k));
      if (usage == nullptr) continue;
      const TensorType& type = graph.type(node.input(k));
      usage->note(type.dtype);
      if (usage->first_use < 0) usage->first_use = i;
      usage->as_filter |= k == 1 && (node.as<Conv>() || node.as<ConvGradInput>()) &&
                          type.shape == usage->variable->initial.shape();
    }
  }
  return found;
}

}  // namespace

ParameterPack::ParameterPack(const Graph& graph, Value scored) {
  std::vector<DType> dtypes;
  std::vector<int64_t> sizes;
  NamedTensors initial;
  std::vector<Usage> usages;
  for (const auto& [node, usage] : find_usage(graph, scored)) usages.push_back(usage);
  std::ranges::stable_partition(
      usages, [](const Usage& usage) { return is_aligned(usage.variable->initial.shape()); });
  for (const Usage& usage : usages) {
    const Tensor& value = initial[usage.variable->name] = usage.variable->initial;
    const DType dtype = usage.dtype.value_or(value.dtype());
    const size_t buffer = std::ranges::find(dtypes, dtype) - dtypes.begin();
    if (buffer == dtypes.size()) {
      dtypes.push_back(dtype);
      sizes.push_back(0);
    }
    slot_by_name_[usage.variable->name] = slots_.size();
    slots_.push_back({usage.variable->name, value.shape(),
                      usage.as_filter ? channels_last(value.rank()) : all_axes(value.rank()),
                      buffer, sizes[buffer], usage.first_use});
    sizes[buffer] += padded_count(value.shape());
  }
  std::vector<Tensor> weights;
  for (size_t i = 0; i < dtypes.size(); ++i) {
    weights.push_back(Tensor::full({widened(dtypes[i]), {sizes[i]}}, 0));
    buffers_.push_back({.weights = weights[i], .zeros = weights[i].clone()});
  }
  for (const Slot& slot : slots_) {
    const Tensor& buffer = weights[slot.buffer];
    const Tensor laid = laid_out(initial.at(slot.name), buffer.dtype(), slot.order);
    std::memcpy(buffer.data() + slot.offset * size_of(buffer.dtype()), laid.data(), laid.bytes());
  }
  for (size_t i = 0; i < dtypes.size(); ++i) buffers_[i].working = weights[i].cast(dtypes[i]);
}

std::vector<std::string> ParameterPack::names() const {
  std::vector<std::string> found;
  for (const Slot& slot : slots_) found.push_back(slot.name);
  return found;
}

int64_t ParameterPack::value_count() const {
  int64_t count = 0;
  for (const Slot& slot : slots_) count += element_count(slot.shape);
  return count;
}

bool ParameterPack::is_buffer(std::string_view variable) {
  return variable.starts_with(kBufferPrefix);
}

std::string ParameterPack::variable_name(std::string_view role, size_t buffer) const {
  return fmt::format("{}{}.{}", kBufferPrefix, role, name_of(working_type(buffer)));
}

const Tensor& ParameterPack::initial_value(std::string_view role, size_t buffer) const {
  const Buffer& initial = buffers_[buffer];
  if (role == kWeights) return initial.weights;
  return role == kWorkingCopy ? initial.working : initial.zeros;
}

Value ParameterPack::variable(Builder& b, std::string_view role, size_t buffer) const {
  if (role == kWorkingCopy && !is_16_bit_float(working_type(buffer))) role = kWeights;
  return b.variable(variable_name(role, buffer), initial_value(role, buffer), false);
}

Value ParameterPack::leaf(Builder& b, const Slot& slot) const {
  const Tensor type_only({working_type(slot.buffer), slot.shape}, nullptr);
  return b.variable(std::string(kLeafPrefix) + slot.name, type_only, false);
}

Values ParameterPack::leaves(Builder& b) const {
  Values found;
  for (const Slot& slot : slots_) found.push_back(leaf(b, slot));
  return found;
}

void ParameterPack::make_leaves(Graph& graph) const {
  // Views and casts go to the leaf itself, so a cast to the working type comes to nothing.
  ValueMap<Value> uncast;
  rewrite(graph, [&](Rewriter& b, const Node& node) -> std::optional<Values> {
    Value working;
    if (const auto* variable = node.as<Variable>(); variable && variable->trainable) {
      const auto slot = slot_by_name_.find(variable->name);
      if (slot == slot_by_name_.end()) return {{b.constant(variable->initial)}};
      working = leaf(b, slots_[slot->second]);
    } else if (node.op.is_view() || float_cast(node)) {
      working = uncast.at(node.input(0));
      if (working && node.op.is_view()) working = b.emit(node.op, {working});
    }
    if (!working) return std::nullopt;
    const Value result = b.cast(working, node.types[0].dtype);
    uncast[result] = working;
    return {{result}};
  });
}

void ParameterPack::place_leaves(Graph& graph) const {
  rewrite(graph, [&](Rewriter& b, const Node& node) -> std::optional<Values> {
    const auto* named = node.as<Variable>();
    if (named == nullptr || !named->name.starts_with(kLeafPrefix)) return std::nullopt;
    const Slot& slot = slots_[slot_by_name_.at(named->name.substr(kLeafPrefix.size()))];
    const Value run =
        b.slice(variable(b, kWorkingCopy, slot.buffer), 0, slot.offset, element_count(slot.shape));
    return {{b.transpose(b.reshape(run, permuted(slot.shape, slot.order)), inverse(slot.order))}};
  });
}

Values ParameterPack::flatten(Builder& b, const Values& parts) const {
  std::vector<Bucket> wholes(buffers_.size());
  for (size_t i = 0; i < slots_.size(); ++i) wholes[slots_[i].buffer].parameters.push_back(i);
  Values flat;
  for (const Bucket& whole : wholes) flat.push_back(flatten(b, parts, whole));
  return flat;
}

Value ParameterPack::flatten(Builder& b, const Values& parts, const Bucket& bucket) const {
  Values run;
  for (const size_t i : bucket.parameters) {
    const Slot& slot = slots_[i];
    const int64_t count = element_count(slot.shape);
    run.push_back(b.reshape(b.transpose(parts[i], slot.order), {count}));
    run.push_back(b.full({working_type(slot.buffer), {padded_count(slot.shape) - count}}, 0));
  }
  return b.concat(run, 0);
}

std::vector<ParameterPack::Bucket> ParameterPack::buckets(int64_t most_bytes) const {
  // The first layers' gradients come last, when nothing is left to hide their sum behind. So the
  // buckets start small, and grow.
  constexpr int64_t kFirstBytes = 1 << 20;
  constexpr int64_t kGrowth = 4;
  std::vector<Bucket> found;
  for (size_t buffer = 0; buffer < buffers_.size(); ++buffer) {
    int64_t limit = kFirstBytes / kGrowth;
    int64_t room = -1;
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (slots_[i].buffer != buffer) continue;
      const int64_t bytes = padded_count(slots_[i].shape) * size_of(working_type(buffer));
      // The odd sizes at a buffer's end are from anywhere in the model, and would hold up the last
      // layers' bucket.
      const bool starts_over = room >= 0 &&
                               is_aligned(slots_[found.back().parameters.back()].shape) &&
                               !is_aligned(slots_[i].shape);
      if (bytes > room || starts_over) {
        room = limit = std::min(limit * kGrowth, most_bytes);
        found.push_back({.buffer = buffer, .first_use = slots_[i].first_use});
      }
      room -= bytes;
      found.back().parameters.push_back(i);
      found.back().first_use = std::min(found.back().first_use, slots_[i].first_use);
    }
  }
  return found;
}

NamedTensors ParameterPack::unpack(const std::vector<Tensor>& buffers) const {
  NamedTensors values;
  for (const Slot& slot : slots_) {
    View view = View::dense({buffers[slot.buffer].dtype(), slot.shape}, slot.order);
    view.offset = slot.offset;
    values[slot.name] = cpu::materialize({buffers[slot.buffer], view});
  }
  return values;
}

Memory ParameterPack::locate(Residents& residents, std::string_view role, const Slot& slot) const {
  const Tensor& initial = initial_value(role, slot.buffer);
  const Memory buffer = residents.acquire({.kind = netlap::Buffer::Kind::Variable,
                                           .bytes = initial.bytes(),
                                           .data = initial,
                                           .name = variable_name(role, slot.buffer)});
  return {buffer, buffer.get() + slot.offset * size_of(initial.dtype())};
}

LazyTensors ParameterPack::read(Residents& residents, std::string_view role) const {
  Device& device = residents.device();
  LazyTensors values;
  for (const Slot& slot : slots_) {
    const TensorType type{initial_value(role, slot.buffer).dtype(), slot.shape};
    const auto fetch = [&device, type, order = slot.order, place = locate(residents, role, slot)] {
      const bool on_host = device.info().kind == DeviceKind::Cpu;
      const Tensor laid = on_host ? Tensor(type, place) : Tensor(type);
      if (!on_host) device.copy(laid.data(), place.get(), laid.bytes());
      device.synchronize();
      return cpu::materialize({laid, View::dense(type, order)});
    };
    values[slot.name] = {type, fetch};
  }
  return values;
}

void ParameterPack::write(Residents& residents, std::string_view role, const std::string& parameter,
                          const Tensor& value) const {
  const Slot& slot = slots_[slot_by_name_.at(parameter)];
  const DType working = working_type(slot.buffer);
  const auto upload = [&](std::string_view to, const Tensor& laid) {
    residents.device().copy(locate(residents, to, slot).get(), laid.data(), laid.bytes());
  };
  const Tensor laid = laid_out(value, widened(working), slot.order);
  upload(role, laid);
  if (role == kWeights && is_16_bit_float(working)) upload(kWorkingCopy, laid.cast(working));
}

}  // namespace netlap
