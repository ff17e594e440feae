#pragma once

#include <optional>
#include <string>

#include "models/files/image_input.h"
#include "models/network.h"

namespace netlap {

// A model that was trained on images remembers how they were prepared, in its file's metadata.

/// `given`, with the network's own size, mean, deviation and crop where it has none. Throws an
/// InputError if those are damaged or of a later version.
ImageOptions or_saved(ImageOptions given, const Network& network);

/// Without `options`, the network forgets those that it has.
Network with_image_options(const Network& network, const std::optional<ImageOptions>& options);

/// The JSON in the file; empty if it has none.
std::string saved_image_options(const Network& network);

}  // namespace netlap
