#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "models/data/dataset.h"
#include "models/network.h"

namespace netlap {

// MNIST's format. The images' file has "images" and "idx3" in its name, and the labels' beside it
// has "labels" and "idx1" in their place. Either may be gzipped.

enum class IdxPart : uint8_t { Training, Test };

/// An array of bytes, gzipped or not. `name` is for messages.
Tensor parse_idx(std::string_view bytes, const std::string& name);

/// Goes by the name.
bool is_idx_images(const std::filesystem::path& path);
/// The images whose name has "train", or else "t10k" or "test", in it; empty if there are none.
std::filesystem::path find_idx_images(const std::filesystem::path& folder, IdxPart part);

/// Pixels take the input's shape and, if it is of floats, are scaled to [0, 1].
std::shared_ptr<const Dataset> open_idx_dataset(const std::filesystem::path& images,
                                                const Signature& input);

}  // namespace netlap
