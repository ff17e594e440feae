#include "models/builtin/open_network.h"

#include <algorithm>
#include <array>

#include "models/builtin/resnet.h"
#include "models/builtin/separator.h"
#include "models/builtin/single_layer.h"
#include "models/builtin/small_cnn.h"
#include "models/classes/classes.h"
#include "models/files/file_kind.h"
#include "models/train/migration.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

struct BuiltIn {
  std::string_view name;
  Network (*make)(uint64_t seed);
};

constexpr auto kBuiltIns = std::to_array<BuiltIn>({
    {"resnet18", [](uint64_t seed) { return resnet18(seed); }},
    {"resnet50", [](uint64_t seed) { return resnet50(seed); }},
    {"resnet50-v2", [](uint64_t seed) { return resnet50_v2(seed); }},
    {"separator", [](uint64_t seed) { return separator(seed); }},
    {"small-cnn", [](uint64_t seed) { return small_cnn(seed); }},
});

/// Drops batch norm's counters and a checkpoint's optimizer state, which no network reads. Strips
/// the prefixes that DistributedDataParallel and torch.compile add to every name.
NamedTensors plain_names(const NamedTensors& weights, const NamedTensors& known) {
  NamedTensors plain;
  for (auto [name, value] : weights) {
    std::string_view rest = name;
    for (const std::string_view prefix : {"_orig_mod.", "module.", "_orig_mod."}) {
      if (!known.contains(name) && rest.starts_with(prefix)) rest.remove_prefix(prefix.size());
    }
    const bool is_state = rest.ends_with("num_batches_tracked") || rest.starts_with("netlap.");
    if (known.contains(name) || !is_state) plain.emplace(rest, value);
  }
  return plain;
}

bool is_parameter(std::string_view name) {
  return name.ends_with("weight") || name.ends_with("bias") || name.ends_with("running_mean") ||
         name.ends_with("running_var");
}

/// A built-in network must get all its parameters: trained ones mixed with random ones would give
/// meaningless results.
Network with_weights(const Network& network, const NamedTensors& file, bool is_seeded) {
  const NamedTensors known = network.initializers();
  NamedTensors weights = plain_names(file, known);
  for (auto& [name, value] : weights) {
    const auto found = known.find(name);
    if (found == known.end()) {
      fail("{} has no parameter \"{}\"{}", network.name(), name,
           known.empty() ? "" : fmt::format("; its first is \"{}\"", known.begin()->first));
    }
    value = value.cast(found->second.dtype());
  }
  for (const auto& [name, value] : known) {
    if (is_seeded && is_parameter(name) && !weights.contains(name)) {
      fail("it lacks \"{}\", which {} needs", name, network.name());
    }
  }
  return with_classes_of(network, weights).with_initializers(weights);
}

Network load_file(const std::string& model) {
  if (std::error_code ignored;
      !std::filesystem::exists(model, ignored) && model.find_first_of("./") == std::string::npos) {
    fail("\"{}\" is neither a file, a built-in network ({}) nor a layer (conv:..., gemm:...)",
         model, join(built_in_names(), ", "));
  }
  return Network::load(model);
}

}  // namespace

std::vector<std::string_view> built_in_names() {
  std::vector<std::string_view> names;
  for (const BuiltIn& network : kBuiltIns) names.push_back(network.name);
  return names;
}

bool is_built_in(const std::string& model) {
  return is_single_layer(model) || std::ranges::count(kBuiltIns, model, &BuiltIn::name) > 0;
}

Network open_network(const std::string& model, const NetworkOptions& options) {
  const NamedTensors weights =
      options.weights.empty() ? NamedTensors{} : read_tensors(options.weights);
  const auto* built_in = std::ranges::find(kBuiltIns, model, &BuiltIn::name);
  Network network;
  if (built_in != kBuiltIns.end()) {
    network = built_in->make(options.seed);
  } else {
    network = is_single_layer(model) ? single_layer(model, options) : load_file(model);
  }
  if (options.weights.empty()) return network;
  network = untied_for_weights(network, weights);
  return reading(options.weights.string(),
                 [&] { return with_weights(network, weights, is_built_in(model)); });
}

}  // namespace netlap
