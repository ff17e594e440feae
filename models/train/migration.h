#pragma once

#include <optional>
#include <string_view>

#include "models/network.h"
#include "models/train/train_options.h"
#include "runtime/tensor/lazy_tensor.h"

namespace netlap {

// Release 1 drew the line between parameters and constants elsewhere, so its training state can
// hold other names than today's for the same model. This file knows each difference. Whatever it
// does not explain is left for the caller to refuse.

/// The name of a parameter's weights, or of one role of the optimizer's state for it.
std::string state_name(std::string_view role, const std::string& parameter);

/// The entries that tell today's state from release 1's where their parameters could not:
/// "netlap.tied.NAME" for an Identity that shares its initializer, and "netlap.frozen.NAME" for an
/// exponent that the user froze. Most models have none.
LazyTensors state_markers(const Network& network, const TrainOptions& training);
bool is_state_marker(std::string_view name);

/// Release 1 made a separate parameter of each Identity of a shared initializer. If `state` was
/// trained that way, returns the network with those copies, since tying them would lose weights.
std::optional<Network> untied_for_state(const Network& network, const TrainOptions& training,
                                        const LazyTensors& state);
/// The same for a file of weights that names such copies.
Network untied_for_weights(const Network& network, const NamedTensors& weights);

struct MigratedState {
  LazyTensors state;
  std::vector<std::string> notices;  ///< to give if the state is accepted
};

/// Adds to `saved` the parameters that release 1 held and this run trains, and removes the state of
/// those that it trained and this run does not. `present` is this run's own state.
MigratedState migrate_state(LazyTensors saved, const LazyTensors& present, const Network& network,
                            const TrainOptions& training);

}  // namespace netlap
