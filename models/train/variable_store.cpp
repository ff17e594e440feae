#include "models/train/variable_store.h"

#include <utility>

#include "graph/ir/leaves.h"
#include "models/train/migration.h"
#include "models/train/update.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"
#include "runtime/tensor/scalar_math.h"

namespace netlap {
namespace {

std::vector<std::string_view> saved_roles(const TrainOptions& options) {
  std::vector<std::string_view> roles = optimizer_roles(options);
  roles.push_back(ParameterPack::kWeights);
  return roles;
}

/// A run may go on in another precision, which needs a loss scale or does not.
bool is_optional(const std::string& name) {
  return name.starts_with(kLossScale) || is_state_marker(name);
}

}  // namespace

VariableStore::VariableStore(Device& device, const StepWriter& writer)
    : writer_(writer),
      residents_(device),
      learning_rate_(writer.training().optimizer.learning_rate) {}

void VariableStore::upload(const Graph& step) {
  if (uploaded_) return;
  for (const Node& node : step.nodes) {
    const auto* variable = node.as<Variable>();
    if (variable == nullptr) continue;
    residents_.write(variable->name, variable->initial);
    (ParameterPack::is_buffer(variable->name) ? packed_ : unpacked_)[variable->name] =
        node.types[0];
  }
  if (unpacked_.contains(kRandomState)) {
    const auto key = static_cast<int64_t>(scalar::scramble(writer_.training().seed + 1));
    residents_.write(kRandomState, Tensor::of<int64_t>({}, {key}));
  }
  uploaded_ = true;
  set_learning_rate(learning_rate_);
  if (!pending_.empty()) restore(std::exchange(pending_, {}));
}

void VariableStore::set_learning_rate(double rate) {
  TrainOptions changed = writer_.training();
  changed.optimizer.learning_rate = rate;
  check(changed);
  learning_rate_ = rate;
  if (uploaded_) residents_.write(kLearningRate, Tensor::full(unpacked_.at(kLearningRate), rate));
}

void VariableStore::add_unpacked(LazyTensors& values) {
  for (const auto& [name, type] : unpacked_) {
    if (name == kLearningRate) continue;
    values[name] = {type, [this, variable = name] { return residents_.read(variable); }};
  }
}

LazyTensors VariableStore::parameters() {
  const NamedTensors initializers = writer_.network().initializers();
  if (!uploaded_ && pending_.empty()) return as_lazy(initializers);
  LazyTensors values =
      uploaded_ ? writer_.pack().read(residents_, ParameterPack::kWeights) : pending_;
  add_unpacked(values);
  std::erase_if(values, [&](const auto& entry) { return !initializers.contains(entry.first); });
  for (auto& [name, value] : values) {
    const DType dtype = value.type.dtype = initializers.at(name).dtype();
    value.fetch = [dtype, fetch = value.fetch] { return fetch().cast(dtype); };
  }
  return values;
}

LazyTensors VariableStore::state() {
  if (!uploaded_) return pending_;
  LazyTensors values = state_markers(writer_.network(), writer_.training());
  for (const std::string_view role : saved_roles(writer_.training())) {
    for (auto& [name, value] : writer_.pack().read(residents_, role)) {
      values[state_name(role, name)] = std::move(value);
    }
  }
  add_unpacked(values);
  return values;
}

void VariableStore::expect_like_state(const LazyTensors& given) {
  constexpr std::string_view kHint =
      "it is of another model, optimizer, --accumulate or set of frozen parameters";
  const LazyTensors present = state();
  for (const auto& [name, value] : present) {
    const auto found = given.find(name);
    if (found == given.end() && is_optional(name)) continue;
    if (found == given.end()) fail("the saved state lacks \"{}\": {}", name, kHint);
    if (found->second.type.shape == value.type.shape) continue;
    fail("\"{}\" is {}, but {} in the saved state: {}", name, to_string(value.type),
         to_string(found->second.type), kHint);
  }
  for (const auto& [name, value] : given) {
    if (present.contains(name) || is_optional(name)) continue;
    fail("the saved state has \"{}\", which this run does not: {}", name, kHint);
  }
}

void VariableStore::restore(const LazyTensors& state) {
  if (!uploaded_) {
    pending_ = state;
    return;
  }
  const auto [saved, notices] =
      migrate_state(state, this->state(), writer_.network(), writer_.training());
  expect_like_state(saved);
  for (const std::string& text : notices) notice(text);
  for (const std::string_view role : saved_roles(writer_.training())) {
    for (const std::string& name : writer_.pack().names()) {
      writer_.pack().write(residents_, role, name, saved.at(state_name(role, name)).fetch());
    }
  }
  for (const auto& [name, type] : unpacked_) {
    if (saved.contains(name)) residents_.write(name, saved.at(name).fetch().cast(type.dtype));
  }
}

void VariableStore::broadcast(ProcessGroup& ranks) {
  std::string layout;
  for (const BatchTypes& variables : {packed_, unpacked_}) {
    for (const auto& [name, type] : variables) {
      layout += fmt::format("\"{}\" as {}\n", name, to_string(type));
    }
  }
  for (const std::string& name : writer_.pack().names()) {
    layout += fmt::format("the parameter \"{}\"\n", name);
  }
  ranks.expect_same(layout);
  for (const auto& [name, type] : packed_) {
    const Tensor value = residents_.read(name);
    ranks.broadcast(value);
    residents_.write(name, value);
  }
  broadcast_statistics(ranks);
}

void VariableStore::broadcast_statistics(ProcessGroup& ranks) {
  // The state counts the steps, so streams this far apart never meet.
  constexpr uint64_t kStreamSpacing = uint64_t{1} << 40;
  for (const auto& [name, type] : unpacked_) {
    const Tensor value = residents_.read(name);
    ranks.broadcast(value);
    if (name == kRandomState) {
      int64_t& key = value.values<int64_t>()[0];
      key = static_cast<int64_t>(static_cast<uint64_t>(key) + kStreamSpacing * ranks.rank());
    }
    residents_.write(name, value);
  }
}

}  // namespace netlap
