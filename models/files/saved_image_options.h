#pragma once

#include "models/files/image_input.h"
#include "models/network.h"

namespace netlap {

// A model that was trained on images remembers how they were prepared, in its file's metadata.

/// `given`, with the network's own size, mean, deviation and crop where it has none. Throws an
/// InputError if those are damaged or of a later version.
ImageOptions or_saved(ImageOptions given, const Network& network);

Network with_image_options(const Network& network, const ImageOptions& options);

}  // namespace netlap
