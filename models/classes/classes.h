#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "models/network.h"

// The classes of a model are those that its first output scores.
namespace netlap {

/// By number. A class without a name has an empty one, or lies beyond the end.
using ClassNames = std::vector<std::string>;

/// The names in the model's metadata; empty if it has none.
ClassNames class_names(const Network& network);
/// The same model with these names, or with none. `Network::save` and `Trainer::save` write them.
Network with_class_names(const Network& network, const ClassNames& names);

/// The names as a model would give them back: bytes that are not UTF-8 become U+FFFD.
ClassNames as_saved(const ClassNames& names);

/// The head's; nothing if `with_classes` finds no head.
std::optional<int64_t> classes_of_head(const Network& network);
/// Nothing if neither its head nor the declared shape of its output says.
std::optional<int64_t> class_count(const Network& network);

/// Whether the model shows that an output, or with an empty name the first, has its classes on the
/// last axis and not on axis 1: that axis has a free size, or not that of the head.
bool has_classes_last(const Network& network, const std::string& output);

/// The same model with a head for `count` classes. If it has that many already, it is returned as
/// it is. Otherwise the head is initialised from `seed` as PyTorch does it, and the names are
/// dropped. Throws an InputError that names the node at which the search for a head ended.
Network with_classes(const Network& network, int64_t count, uint64_t seed);
/// The same, with names. If the model has names already, the classes that it knows by name keep
/// their weights, and all others get new ones.
Network with_classes(const Network& network, const ClassNames& names, uint64_t seed);
/// The same for as many classes as `weights` have, if they hold all parameters of the head. Those
/// of a fine-tuned model then fit the model that it came from.
Network with_classes_of(const Network& network, const NamedTensors& weights);

}  // namespace netlap
