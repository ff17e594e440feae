#include <google/protobuf/io/coded_stream.h>

#include <array>
#include <set>

#include "models/files/file_kind.h"
#include "models/onnx/model_file.h"
#include "models/onnx/protos.h"
#include "models/onnx/tensor_proto.h"
#include "runtime/base/file_writer.h"
#include "runtime/base/hash.h"
#include "runtime/base/text.h"

namespace netlap::onnx {
namespace {

using Kind = pb::AttributeProto;

void store_body(const Body& body, pb::GraphProto& graph) {
  graph.set_name("graph");
  for (const std::string& name : body.inputs) graph.add_input()->set_name(name);
  for (const std::string& name : body.outputs) graph.add_output()->set_name(name);
  for (const auto& [name, value] : body.initializers) {
    pb::TensorProto& proto = *graph.add_initializer();
    proto.set_name(name);
    store(value, proto);
  }
  for (const Operation& operation : body.operations) store(operation, *graph.add_node());
}

/// Stores an attribute's value, and gives its kind.
struct StoreAttribute {
  pb::AttributeProto& proto;

  Kind::AttributeType operator()(int64_t value) const {
    proto.set_i(value);
    return Kind::INT;
  }
  Kind::AttributeType operator()(double value) const {
    proto.set_f(static_cast<float>(value));
    return Kind::FLOAT;
  }
  Kind::AttributeType operator()(const std::string& value) const {
    proto.set_s(value);
    return Kind::STRING;
  }
  Kind::AttributeType operator()(const Shape& values) const {
    for (const int64_t value : values) proto.add_ints(value);
    return Kind::INTS;
  }
  Kind::AttributeType operator()(const std::vector<double>& values) const {
    for (const double value : values) proto.add_floats(static_cast<float>(value));
    return Kind::FLOATS;
  }
  Kind::AttributeType operator()(const Names& values) const {
    for (const std::string& value : values) proto.add_strings(value);
    return Kind::STRINGS;
  }
  Kind::AttributeType operator()(const Tensor& value) const {
    store(value, *proto.mutable_t());
    return Kind::TENSOR;
  }
  Kind::AttributeType operator()(const std::shared_ptr<const Body>& body) const {
    store_body(*body, *proto.mutable_g());
    return Kind::GRAPH;
  }
  Kind::AttributeType operator()(const Reference& reference) const {
    fail("the reference to attribute \"{}\" is outside its function", reference.name);
  }
};

void store_signature(const Signature& signature, pb::ValueInfoProto& info) {
  info.set_name(signature.name);
  pb::TypeProto::Tensor& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(code_of(signature.dtype));
  if (!signature.shape) return;
  pb::TensorShapeProto& shape = *type.mutable_shape();
  for (const Dimension& dimension : *signature.shape) {
    pb::TensorShapeProto::Dimension& proto = *shape.add_dim();
    if (dimension.size) proto.set_dim_value(*dimension.size);
    if (!dimension.size && !dimension.name.empty()) proto.set_dim_param(dimension.name);
  }
}

/// The model of a document that was not read from one, as yet without initializers.
pb::ModelProto describe(const Document& document) {
  pb::ModelProto model;
  model.set_ir_version(document.opset < 19 ? 8 : 10);
  model.set_producer_name("netlap");
  model.add_opset_import()->set_version(document.opset);
  pb::GraphProto& graph = *model.mutable_graph();
  graph.set_name(document.name.empty() ? "graph" : document.name);
  for (const Signature& input : document.inputs) store_signature(input, *graph.add_input());
  for (const Signature& output : document.outputs) store_signature(output, *graph.add_output());
  for (const Operation& operation : document.body.operations) store(operation, *graph.add_node());
  return model;
}

/// Lists each initializer in the graph, in place of any Identity node that it was untied from.
void declare_initializers(const NamedTensors& initializers, pb::GraphProto& graph) {
  auto& nodes = *graph.mutable_node();
  const auto untied = [&](const pb::NodeProto& node) {
    return node.output_size() == 1 && initializers.contains(node.output(0));
  };
  nodes.erase(std::remove_if(nodes.begin(), nodes.end(), untied), nodes.end());
  graph.clear_sparse_initializer();
  std::set<std::string> declared;
  for (const pb::TensorProto& proto : graph.initializer()) declared.insert(proto.name());
  for (const auto& [name, value] : initializers) {
    if (declared.contains(name)) continue;
    pb::TensorProto& proto = *graph.add_initializer();
    proto.set_name(name);
    proto.set_data_type(code_of(value.dtype()));
    for (const int64_t size : value.shape()) proto.add_dims(size);
  }
}

/// The file is named by its content, so a model that is being replaced never meets new weights.
void write_external_data(const LazyTensors& initializers, pb::GraphProto& graph,
                         const std::filesystem::path& model_path) {
  constexpr int64_t kPage = 4096;
  const auto add = [](pb::TensorProto& proto, const char* key, const std::string& value) {
    pb::StringStringEntryProto& entry = *proto.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  };
  const std::string digests = join(graph.initializer(), "", [&](const pb::TensorProto& proto) {
    return digest(bytes_of(initializers.at(proto.name()).fetch()));
  });
  const std::string name =
      fmt::format("{}.{}.data", model_path.filename().string(), digest(digests).substr(0, 8));
  FileWriter file(model_path.parent_path() / name);
  int64_t end = 0;
  for (pb::TensorProto& proto : *graph.mutable_initializer()) {
    const LazyTensor& value = initializers.at(proto.name());
    if (value.type.bytes() < kPage) continue;
    const int64_t offset = round_up(end, kPage);
    file.write(std::string(offset - end, '\0'));
    file.write(bytes_of(value.fetch()));
    end = offset + value.type.bytes();
    proto.set_data_location(pb::TensorProto::EXTERNAL);
    add(proto, "offset", std::to_string(offset));
    add(proto, "length", std::to_string(value.type.bytes()));
    add(proto, "location", name);
  }
  file.commit();
}

/// The tag and length that come before a message or a string of bytes in protobuf's wire format.
std::string field_header(int number, int64_t length) {
  using Stream = google::protobuf::io::CodedOutputStream;
  constexpr int kLengthDelimited = 2;
  std::array<uint8_t, 16> bytes{};
  uint8_t* end = Stream::WriteTagToArray(number << 3 | kLengthDelimited, bytes.data());
  return {bytes.data(), Stream::WriteVarint64ToArray(length, end)};
}

/// A stretch of the file, and the tensor whose elements follow it, if any.
struct Part {
  std::string encoded;
  const LazyTensor* elements = nullptr;
};

int64_t bytes_in(const std::vector<Part>& parts) {
  int64_t bytes = 0;
  for (const Part& part : parts) {
    bytes += std::ssize(part.encoded) + (part.elements ? part.elements->type.bytes() : 0);
  }
  return bytes;
}

/// Protobuf serialises only what a message holds, which would take a copy of all weights. But a
/// message's fields may come in any order, so the graph goes last in the model, the initializers
/// last in the graph, and the elements last in each of those.
std::vector<Part> encode(pb::ModelProto model, const LazyTensors& initializers) {
  pb::GraphProto& graph = *model.mutable_graph();
  std::vector<Part> parts(2);
  for (const pb::TensorProto& proto : graph.initializer()) {
    Part part{proto.SerializeAsString()};
    int64_t bytes = 0;
    if (proto.data_location() != pb::TensorProto::EXTERNAL) {
      part.elements = &initializers.at(proto.name());
      bytes = part.elements->type.bytes();
      part.encoded += field_header(pb::TensorProto::kRawDataFieldNumber, bytes);
    }
    bytes += std::ssize(part.encoded);
    part.encoded.insert(0, field_header(pb::GraphProto::kInitializerFieldNumber, bytes));
    parts.push_back(std::move(part));
  }
  graph.clear_initializer();
  parts[1].encoded = graph.SerializeAsString();
  model.clear_graph();
  parts[0].encoded =
      model.SerializeAsString() + field_header(pb::ModelProto::kGraphFieldNumber, bytes_in(parts));
  return parts;
}

}  // namespace

void store(const Operation& operation, pb::NodeProto& proto) {
  proto.set_name(operation.source.name);
  proto.set_op_type(operation.source.op);
  if (!operation.domain.empty()) proto.set_domain(operation.domain);
  for (const std::string& name : operation.inputs) proto.add_input(name);
  for (const std::string& name : operation.outputs) proto.add_output(name);
  for (const auto& [name, value] : operation.attributes) {
    pb::AttributeProto& attribute = *proto.add_attribute();
    attribute.set_name(name);
    attribute.set_type(std::visit(StoreAttribute{attribute}, value));
  }
}

void store(const TensorType& type, pb::TypeProto& proto) {
  pb::TypeProto::Tensor& tensor = *proto.mutable_tensor_type();
  tensor.set_elem_type(code_of(type.dtype));
  pb::TensorShapeProto& shape = *tensor.mutable_shape();
  for (const int64_t size : type.shape) shape.add_dim()->set_dim_value(size);
}

pb::ModelProto to_model(const Document& document) {
  pb::ModelProto model = document.original ? document.original->model : describe(document);
  declare_initializers(document.body.initializers, *model.mutable_graph());
  return model;
}

void write_document(const Document& document, const std::filesystem::path& path,
                    int64_t most_bytes) {
  write_document(document, {}, path, most_bytes);
}

void write_document(const Document& document, LazyTensors initializers,
                    const std::filesystem::path& path, int64_t most_bytes) {
  if (!document.refusal.empty()) fail("{}: {}", document.name, document.refusal);
  initializers.merge(as_lazy(document.body.initializers));
  for (auto& [name, value] : initializers) {
    value = {stored_type(value.type), [fetch = value.fetch] { return stored_form(fetch()); }};
  }
  pb::ModelProto model = to_model(document);
  const auto expect_encodable = [&](int64_t bytes) {
    if (bytes > INT32_MAX) fail("{} is too large for an ONNX file", document.name);
  };
  expect_encodable(static_cast<int64_t>(model.ByteSizeLong()));
  std::vector<Part> parts = encode(model, initializers);
  if (bytes_in(parts) > most_bytes) {
    write_external_data(initializers, *model.mutable_graph(), path);
    parts = encode(std::move(model), initializers);
    expect_encodable(bytes_in(parts));
  }
  FileWriter file(path);
  for (const Part& part : parts) {
    file.write(part.encoded);
    if (part.elements) file.write(bytes_of(part.elements->fetch()));
  }
  file.commit();
}

}  // namespace netlap::onnx
