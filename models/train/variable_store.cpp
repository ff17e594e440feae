#include "models/train/variable_store.h"

#include <utility>

#include "graph/ir/leaves.h"
#include "models/train/update.h"
#include "runtime/base/text.h"
#include "runtime/tensor/scalar_math.h"

namespace netlap {
namespace {

std::string state_name(std::string_view role, const std::string& parameter) {
  return role == ParameterPack::kWeights ? parameter : fmt::format("netlap.{}.{}", role, parameter);
}

std::vector<std::string_view> saved_roles(const TrainOptions& options) {
  std::vector<std::string_view> roles = optimizer_roles(options);
  roles.push_back(ParameterPack::kWeights);
  return roles;
}

/// A run may go on in another precision, which needs a loss scale or does not.
bool is_optional(const std::string& name) { return name.starts_with(kLossScale); }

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
    if (!ParameterPack::is_buffer(variable->name)) unpacked_[variable->name] = node.types[0];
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

NamedTensors VariableStore::parameters() const {
  const NamedTensors initializers = writer_.network().initializers();
  if (!uploaded_ && pending_.empty()) return initializers;
  NamedTensors values =
      uploaded_ ? writer_.pack().read(residents_, ParameterPack::kWeights) : pending_;
  for (const auto& [name, type] : unpacked_) values[name] = residents_.read(name);
  std::erase_if(values, [&](const auto& entry) { return !initializers.contains(entry.first); });
  for (auto& [name, value] : values) value = value.cast(initializers.at(name).dtype());
  return values;
}

NamedTensors VariableStore::state() const {
  if (!uploaded_) return pending_;
  NamedTensors values;
  for (const std::string_view role : saved_roles(writer_.training())) {
    for (auto& [name, value] : writer_.pack().read(residents_, role)) {
      values[state_name(role, name)] = std::move(value);
    }
  }
  for (const auto& [name, type] : unpacked_) {
    if (name != kLearningRate) values[name] = residents_.read(name);
  }
  return values;
}

void VariableStore::expect_like_state(const NamedTensors& given) const {
  constexpr std::string_view kHint =
      "it is of another model, optimizer, --accumulate or set of frozen parameters";
  const NamedTensors present = state();
  for (const auto& [name, value] : present) {
    const auto found = given.find(name);
    if (found == given.end() && is_optional(name)) continue;
    if (found == given.end()) fail("the saved state lacks \"{}\": {}", name, kHint);
    if (found->second.shape() == value.shape()) continue;
    fail("\"{}\" is {}, but {} in the saved state: {}", name, to_string(value.type()),
         to_string(found->second.type()), kHint);
  }
  for (const auto& [name, value] : given) {
    if (present.contains(name) || is_optional(name)) continue;
    fail("the saved state has \"{}\", which this run does not: {}", name, kHint);
  }
}

void VariableStore::restore(NamedTensors state) {
  if (!uploaded_) {
    pending_ = std::move(state);
    return;
  }
  expect_like_state(state);
  for (const std::string_view role : saved_roles(writer_.training())) {
    NamedTensors values;
    for (const std::string& name : writer_.pack().names()) {
      values[name] = state.at(state_name(role, name));
    }
    writer_.pack().write(residents_, role, values);
  }
  for (const auto& [name, type] : unpacked_) {
    if (state.contains(name)) residents_.write(name, state.at(name).cast(type.dtype));
  }
}

}  // namespace netlap
