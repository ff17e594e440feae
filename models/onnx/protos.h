#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <optional>

#include "models/onnx/document.h"

// Conversions between protobuf messages and documents. Slow to compile, so only the files that
// implement model_file.h and tensor_proto.h include this.
namespace netlap::onnx {

namespace pb = ::ONNX_NAMESPACE;

/// Holds no data for the initializers of its main graph.
struct Original {
  pb::ModelProto model;
};

/// The file that a message came from, beside which its external data lies. Nothing if it may have
/// none.
using Home = std::optional<std::filesystem::path>;

Tensor to_tensor(const pb::TensorProto& proto, const Home& home);
Tensor to_tensor(const pb::SparseTensorProto& proto, const Home& home);
/// Leaves the name, type and shape, and frees the rest.
void drop_data(pb::TensorProto& proto);
/// Sets the type, shape and data.
void store(const Tensor& tensor, pb::TensorProto& proto);
void store(const Operation& operation, pb::NodeProto& proto);
void store(const TensorType& type, pb::TypeProto& proto);

Function to_function(pb::FunctionProto proto);

/// The same model in the oldest opset that the importer knows.
pb::ModelProto upgrade(const pb::ModelProto& model);

}  // namespace netlap::onnx
