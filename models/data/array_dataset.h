#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "models/data/dataset.h"
#include "models/network.h"

namespace netlap {

/// One array an input, by name, and those that the loss reads; samples run along axis 0. Inputs are
/// converted to their declared types, and other arrays are left out with a notice. `name` is for
/// messages.
std::shared_ptr<const Dataset> make_array_dataset(const NamedTensors& arrays,
                                                  const std::vector<Signature>& inputs,
                                                  const std::string& name);

/// An .npz, .safetensors or .npy file, or a folder with .npy files in it.
bool holds_arrays(const std::filesystem::path& path);

/// The same from such a path. Large arrays stay on the disk, and are read a sample at a time.
/// Arrays saved without names are the inputs in order, and then the target. `target` names the
/// array that is the target, if that is not kTarget; it may be an input too.
std::shared_ptr<const Dataset> open_array_dataset(const std::filesystem::path& path,
                                                  const std::vector<Signature>& inputs,
                                                  const std::string& target = "");

/// Element `index` along axis 0. Shares the elements.
Tensor row_of(const Tensor& array, int64_t index);

}  // namespace netlap
