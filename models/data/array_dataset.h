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
std::shared_ptr<const Dataset> make_array_dataset(NamedTensors arrays,
                                                  const std::vector<Signature>& inputs,
                                                  const std::string& name);

/// The same from an .npz or .safetensors file. Arrays saved without names are the inputs in order,
/// and then the target. `target` names the array that is the target, if that is not kTarget; it may
/// be an input too.
std::shared_ptr<const Dataset> open_array_dataset(const std::filesystem::path& path,
                                                  const std::vector<Signature>& inputs,
                                                  const std::string& target = "");

/// Element `index` along axis 0. Shares the elements.
Tensor row_of(const Tensor& array, int64_t index);

}  // namespace netlap
