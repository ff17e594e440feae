#pragma once

#include <string>
#include <string_view>

// PyTorch's two exporters record in different ways which module a node came from.
namespace netlap::onnx {

/// "layer1.0.conv2" from the TorchScript exporter's "/layer1/layer1.0/conv2/Conv". Empty for a
/// name of another form.
std::string module_from_node_name(std::string_view name);

/// The same from the dynamo exporter's "['', 'layer1', 'layer1.0', 'layer1.0.conv2', 'conv2d']".
std::string module_from_name_scopes(std::string_view scopes);

}  // namespace netlap::onnx
