#include "models/train/migration.h"

#include <algorithm>
#include <set>

#include "models/onnx/document.h"
#include "models/onnx/reads.h"
#include "models/train/parameter_pack.h"
#include "models/train/update.h"
#include "runtime/base/notice.h"
#include "runtime/base/pattern.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

using Names = std::set<std::string>;

constexpr std::string_view kTied = "netlap.tied.";
constexpr std::string_view kFrozen = "netlap.frozen.";

std::string marker(std::string_view kind, const std::string& name) {
  return std::string(kind) + name;
}

std::string quoted(const Names& names) {
  return join(names, ", ", [](const std::string& name) { return '"' + name + '"'; });
}

bool is_identity(const onnx::Operation& operation) {
  return operation.qualified_name() == "Identity" && operation.inputs.size() == 1 &&
         operation.outputs.size() == 1;
}

/// The Identity nodes that release 1 made parameters of: each one's output, and its input.
std::map<std::string, std::string> find_copies(const onnx::Document& document) {
  std::map<std::string, int> uses;
  for (const onnx::Operation& operation : document.body.operations) {
    for (const std::string& name : operation.reads()) ++uses[name];
  }
  for (const Signature& overridable : document.optional_inputs) uses.erase(overridable.name);
  NamedTensors stored = document.body.initializers;
  std::map<std::string, std::string> copies;
  for (const onnx::Operation& operation : document.body.operations) {
    if (!is_identity(operation)) continue;
    const auto source = stored.find(operation.inputs[0]);
    if (source == stored.end() || uses[source->first] < 2) continue;
    if (!is_float(source->second.dtype()) || source->second.rank() == 0) continue;
    stored.emplace(operation.outputs[0], source->second);
    copies[operation.outputs[0]] = source->first;
  }
  return copies;
}

Network untied(const Network& network, const std::map<std::string, std::string>& copies) {
  onnx::Document document = network.document();
  NamedTensors& stored = document.body.initializers;
  for (const onnx::Operation& operation : document.body.operations) {
    if (!is_identity(operation) || !copies.contains(operation.outputs[0])) continue;
    stored.emplace(operation.outputs[0], stored.at(operation.inputs[0]));
  }
  std::erase_if(document.body.operations, [&](const onnx::Operation& operation) {
    return is_identity(operation) && copies.contains(operation.outputs[0]);
  });
  notice(fmt::format(
      "release 1 trained {}; they stay separate parameters, also in the trained file, so that no "
      "weights are lost; a fresh run keeps them tied",
      join(copies, ", and ", [](const auto& copy) {
        return fmt::format(R"("{}" apart from "{}")", copy.first, copy.second);
      })));
  return Network(std::move(document));
}

/// Release 1 took an exponent for a setting too, and trained nothing through a setting.
onnx::Read read_in_release_1(const onnx::Operation& operation, size_t input, int opset) {
  const std::string op = operation.qualified_name();
  if (op == "Pow" && input == 1) return onnx::Read::Setting;
  // These import as nothing at all where they change neither type nor shape.
  const bool may_vanish = op == "Cast" || op == "CastLike" || op == "Reshape" || op == "Expand";
  return may_vanish && input == 0 ? onnx::Read::PassedOn : onnx::read_of(operation, input, opset);
}

bool is_frozen(const std::string& name, const TrainOptions& training) {
  return !training.freeze.empty() && Pattern(training.freeze).found_in(name);
}

}  // namespace

std::string state_name(std::string_view role, const std::string& parameter) {
  return role == ParameterPack::kWeights ? parameter : fmt::format("netlap.{}.{}", role, parameter);
}

LazyTensors state_markers(const Network& network, const TrainOptions& training) {
  const Tensor yes = Tensor::full({DType::I64, {}}, 1);
  NamedTensors markers;
  for (const auto& [copy, source] : find_copies(network.document())) {
    markers[marker(kTied, copy)] = yes;
  }
  if (training.freeze.empty()) return as_lazy(markers);
  const onnx::Reads reads = onnx::find_reads(network.document(), read_in_release_1);
  for (const auto& [name, value] : network.document().body.initializers) {
    if (!reads.settings.contains(name) || !is_frozen(name, training)) continue;
    markers[marker(kFrozen, name)] = yes;
  }
  return as_lazy(markers);
}

bool is_state_marker(std::string_view name) {
  return name.starts_with(kTied) || name.starts_with(kFrozen);
}

std::optional<Network> untied_for_state(const Network& network, const TrainOptions& training,
                                        const LazyTensors& state) {
  const auto copies = find_copies(network.document());
  const bool was_untied = std::ranges::any_of(copies, [&](const auto& copy) {
    return !state.contains(marker(kTied, copy.first)) &&
           (state.contains(copy.first) || state.contains(copy.second) ||
            is_frozen(copy.first, training));
  });
  return was_untied ? std::optional(untied(network, copies)) : std::nullopt;
}

Network untied_for_weights(const Network& network, const NamedTensors& weights) {
  const auto copies = find_copies(network.document());
  const auto is_named = [&](const auto& copy) { return weights.contains(copy.first); };
  return std::ranges::any_of(copies, is_named) ? untied(network, copies) : network;
}

MigratedState migrate_state(LazyTensors saved, const LazyTensors& present, const Network& network,
                            const TrainOptions& training) {
  const onnx::Reads reads = onnx::find_reads(network.document(), read_in_release_1);
  const std::vector<std::string_view> roles = optimizer_roles(training);
  const auto drop_optimizer_state = [&](const std::string& name) {
    size_t dropped = 0;
    for (const std::string_view role : roles) dropped += saved.erase(state_name(role, name));
    return dropped > 0;
  };
  Names added;
  Names held;
  Names statistics;
  for (const auto& [name, value] : network.document().body.initializers) {
    const bool was_saved = saved.contains(name);
    const bool is_saved = present.contains(name);
    const bool wsettings = reads.settings.contains(name);
    if (is_saved && !was_saved && wsettings && !reads.operands.contains(name) &&
        !saved.contains(marker(kFrozen, name))) {
      added.insert(name);
      saved.merge(as_lazy({{name, value}}));
      for (const std::string_view role : roles) {
        saved.merge(as_lazy({{state_name(role, name), Tensor::full(value.type(), 0)}}));
      }
    } else if (was_saved && !is_saved && wsettings && !is_frozen(name, training)) {
      held.insert(name);
      saved.erase(name);
      drop_optimizer_state(name);
    } else if (was_saved && is_saved && !roles.empty() &&
               !present.contains(state_name(roles[0], name)) && drop_optimizer_state(name)) {
      statistics.insert(name);
    }
  }
  MigratedState migrated{std::move(saved)};
  const auto report = [&](const Names& names, std::string_view before, std::string_view now) {
    if (names.empty()) return;
    migrated.notices.push_back(fmt::format("release 1 {} {}; {}", before, quoted(names), now));
  };
  report(added, "did not train",
         "training now starts from the model's value, with optimizer state of zero");
  report(held, "trained", "as an exponent or a setting, it is now held at the model's value");
  report(statistics, "kept optimizer state for", "running statistics need none, so it is dropped");
  return migrated;
}

}  // namespace netlap
