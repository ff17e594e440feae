#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/options.h"
#include "models/network.h"

namespace netlap {

struct NetworkOptions {
  /// Parameters by name, in a .safetensors or .npz file. Without it, a built-in network has random
  /// weights from `seed`.
  std::filesystem::path weights;
  uint64_t seed = 0;
  /// A single layer declares its input and output in the type and layout that it will run in, so
  /// that its step time includes no conversions.
  Precision precision = Precision::Own;
  ConvLayout layout = ConvLayout::Auto;
  bool training = false;  ///< keeps a single layer's weight in FP32
};

std::vector<std::string_view> built_in_names();
/// Whether `model` is one of those names or a single layer.
bool is_built_in(const std::string& model);

/// `model` is an .onnx file, a built-in network ("resnet50", "resnet50-v2", "separator") or one
/// layer ("conv:c=64,k=33,h=128,w=128,kernel=3", "gemm:m=512,n=512,k=512").
Network open_network(const std::string& model, const NetworkOptions& options = {});

/// `model` with its size `name` set to `value`; nothing unless it is a single layer that has such a
/// size.
std::optional<std::string> with_layer_size(const std::string& model, const std::string& name,
                                           int64_t value);

}  // namespace netlap
