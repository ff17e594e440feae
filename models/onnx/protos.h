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

/// Where messages came from, and how much they have been unpacked to so far.
struct Home {
  /// External data lies beside it. Nothing if there may be none.
  std::optional<std::filesystem::path> file;
  /// By data file. Tensors may overlap there, and so could add up to any size.
  std::map<std::filesystem::path, int64_t> bytes_read;
  int64_t sparse_elements = 0;
};

Tensor to_tensor(const pb::TensorProto& proto, Home& home);
Tensor to_tensor(const pb::SparseTensorProto& proto, Home& home);
/// Leaves the name, type and shape, and frees the rest.
void drop_data(pb::TensorProto& proto);
/// Sets the type, shape and data.
void store(const Tensor& tensor, pb::TensorProto& proto);
void store(const Operation& operation, pb::NodeProto& proto);
void store(const TensorType& type, pb::TypeProto& proto);

/// The document's model, which declares its main graph's initializers but holds no data for them.
pb::ModelProto to_model(const Document& document);
/// The reverse, for a model that `to_model` made of `source` and that was then edited.
Document to_document(pb::ModelProto model, const Document& source);

/// Its key among a document's functions.
std::string qualified_name(const pb::FunctionProto& proto);
Function to_function(pb::FunctionProto proto);

}  // namespace netlap::onnx
