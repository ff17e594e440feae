#include <fstream>
#include <set>

#include "models/files/file_kind.h"
#include "models/onnx/limits.h"
#include "models/onnx/model_file.h"
#include "models/onnx/module_path.h"
#include "models/onnx/protos.h"
#include "models/onnx/tensor_proto.h"
#include "runtime/base/file.h"
#include "runtime/base/planned_outputs.h"
#include "runtime/base/text.h"

namespace netlap::onnx {
namespace {

std::string domain_of(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

/// Zero if the default domain is not imported.
template <class Proto>
int opset_of(const Proto& proto) {
  for (const pb::OperatorSetIdProto& entry : proto.opset_import()) {
    if (!domain_of(entry.domain()).empty()) continue;
    if (entry.version() < 1 || entry.version() > kNewestOpset) {
      fail("its opset is {}, but those supported are 1 to {}", entry.version(), kNewestOpset);
    }
    return static_cast<int>(entry.version());
  }
  return 0;
}

std::string module_of(const pb::NodeProto& node) {
  // The dynamo exporter gives a convolution the scope of the batch norm that it folds into it.
  constexpr std::string_view kWeight = ".weight";
  if (node.op_type() == "Conv" && node.input_size() > 1 && node.input(1).ends_with(kWeight)) {
    return node.input(1).substr(0, node.input(1).size() - kWeight.size());
  }
  for (const pb::StringStringEntryProto& entry : node.metadata_props()) {
    if (entry.key() == "pkg.torch.onnx.name_scopes") return module_from_name_scopes(entry.value());
  }
  return module_from_node_name(node.name());
}

/// Turns messages into their plain forms. It takes the data out of the main graph's initializers,
/// and brings all other external data in, so that what is left can be saved anywhere.
class Reader {
 public:
  /// `known` gives the data of initializers that the main graph only declares.
  explicit Reader(Home home, NamedTensors known = {})
      : home_(std::move(home)), known_(std::move(known)) {}

  Document document(pb::ModelProto& model) {
    Document document;
    if (const int opset = opset_of(model)) document.opset = opset;
    document.body = body(*model.mutable_graph(), true);
    std::set<std::string_view> declared;
    for (const pb::ValueInfoProto& input : model.graph().input()) {
      if (!declared.insert(input.name()).second) fail("two inputs are named \"{}\"", input.name());
      const bool optional = document.body.initializers.contains(input.name());
      (optional ? document.optional_inputs : document.inputs).push_back(signature(input, "input"));
    }
    for (const pb::ValueInfoProto& output : model.graph().output()) {
      document.outputs.push_back(output.has_type() ? signature(output, "output")
                                                   : Signature{output.name()});
    }
    for (pb::FunctionProto& proto : *model.mutable_functions()) {
      document.functions[qualified_name(proto)] = function(proto);
    }
    document.refusal = refusal_;
    return document;
  }

  Function function(pb::FunctionProto& proto) {
    Function function{.opset = opset_of(proto)};
    function.body.inputs.assign(proto.input().begin(), proto.input().end());
    function.body.outputs.assign(proto.output().begin(), proto.output().end());
    add_operations(proto, function.body);
    function.defaults = attributes(*proto.mutable_attribute_proto());
    return function;
  }

 private:
  /// Runs `read`, and puts `subject` before the message of any error.
  template <class Read>
  static auto about(const std::string& subject, Read read) {
    try {
      return read();
    } catch (const InputError& error) {
      fail("{}: {}", subject, error.what());
    }
  }

  void refuse(const std::string& reason) {
    if (refusal_.empty()) refusal_ = reason;
  }

  /// An unsupported type does not stop the reading, so that the model can still be inspected.
  DType dtype(int64_t code, const std::string& subject) {
    try {
      return dtype_from(code);
    } catch (const InputError& error) {
      refuse(fmt::format("{}: {}", subject, error.what()));
      return DType::U8;
    }
  }

  Tensor tensor(pb::TensorProto& proto, const std::string& subject, bool take) {
    if (take && known_.contains(proto.name())) return known_.at(proto.name());
    const DType type = dtype(proto.data_type(), subject);
    if (!find_dtype(proto.data_type())) return Tensor({type, {0}});
    Tensor value = about(subject, [&] { return to_tensor(proto, home_); });
    if (take) {
      drop_data(proto);
    } else if (proto.data_location() == pb::TensorProto::EXTERNAL) {
      store(value, proto);
    }
    return value;
  }

  Signature signature(const pb::ValueInfoProto& info, std::string_view role) {
    const std::string subject = fmt::format("{} \"{}\"", role, info.name());
    if (!info.type().has_tensor_type()) {
      refuse(subject + " is not a tensor, and a model's inputs and outputs must be");
      return {info.name()};
    }
    const pb::TypeProto::Tensor& type = info.type().tensor_type();
    const bool untyped = role == "output" && type.elem_type() == pb::TensorProto::UNDEFINED;
    Signature signature{info.name(), untyped ? DType::F32 : dtype(type.elem_type(), subject)};
    if (!type.has_shape()) return signature;
    if (type.shape().dim_size() > kMostAxes) {
      fail("{} has {} axes, but the limit is {}", subject, type.shape().dim_size(), kMostAxes);
    }
    signature.shape.emplace();
    for (const pb::TensorShapeProto::Dimension& dimension : type.shape().dim()) {
      // Some exporters write -1 for a dynamic size.
      const bool fixed = dimension.has_dim_value() && dimension.dim_value() >= 0;
      signature.shape->push_back(fixed ? Dimension{dimension.dim_value(), ""}
                                       : Dimension{std::nullopt, dimension.dim_param()});
    }
    return signature;
  }

  /// Nothing for a kind that no supported operator reads.
  std::optional<Attribute> attribute(pb::AttributeProto& proto) {
    using Kind = pb::AttributeProto;
    if (!proto.ref_attr_name().empty()) return Reference{proto.ref_attr_name()};
    switch (proto.type()) {
      case Kind::INT: return int64_t{proto.i()};
      case Kind::FLOAT: return double{proto.f()};
      case Kind::STRING: return proto.s();
      case Kind::INTS: return Shape(proto.ints().begin(), proto.ints().end());
      case Kind::FLOATS: return std::vector<double>(proto.floats().begin(), proto.floats().end());
      case Kind::STRINGS: return Names(proto.strings().begin(), proto.strings().end());
      case Kind::TENSOR:
        return tensor(*proto.mutable_t(), fmt::format("attribute \"{}\"", proto.name()), false);
      case Kind::SPARSE_TENSOR: return to_tensor(proto.sparse_tensor(), home_);
      case Kind::GRAPH: return std::make_shared<const Body>(body(*proto.mutable_g(), false));
      case Kind::UNDEFINED: fail("attribute \"{}\" has no type", proto.name());
      default: return std::nullopt;
    }
  }

  Attributes attributes(google::protobuf::RepeatedPtrField<pb::AttributeProto>& protos) {
    Attributes found;
    for (pb::AttributeProto& proto : protos) {
      if (std::optional<Attribute> value = attribute(proto))
        found[proto.name()] = std::move(*value);
    }
    return found;
  }

  template <class Proto>
  void add_operations(Proto& proto, Body& body) {
    for (pb::NodeProto& node : *proto.mutable_node()) {
      Operation operation{.source = {node.name(), node.op_type(), module_of(node)},
                          .domain = domain_of(node.domain()),
                          .inputs = {node.input().begin(), node.input().end()},
                          .outputs = {node.output().begin(), node.output().end()},
                          .overload = node.overload()};
      if (node.name().empty()) operation.source.name = fmt::format("{}_{}", node.op_type(), nodes_);
      ++nodes_;
      operation.attributes = about(Origin(operation.source).label(),
                                   [&] { return attributes(*node.mutable_attribute()); });
      body.operations.push_back(std::move(operation));
    }
    sort_operations(body);
  }

  Body body(pb::GraphProto& graph, bool is_main) {
    Body body;
    for (const pb::ValueInfoProto& input : graph.input()) body.inputs.push_back(input.name());
    for (const pb::ValueInfoProto& output : graph.output()) body.outputs.push_back(output.name());
    for (pb::TensorProto& proto : *graph.mutable_initializer()) {
      const std::string subject = fmt::format("initializer \"{}\"", proto.name());
      const Tensor value = tensor(proto, subject, is_main);
      if (!body.initializers.emplace(proto.name(), value).second)
        fail("{} is given twice", subject);
    }
    for (const pb::SparseTensorProto& proto : graph.sparse_initializer()) {
      body.initializers[proto.values().name()] =
          about(fmt::format("initializer \"{}\"", proto.values().name()),
                [&] { return to_tensor(proto, home_); });
    }
    add_operations(graph, body);
    return body;
  }

  Home home_;
  NamedTensors known_;
  std::string refusal_;
  int64_t nodes_ = 0;
};

Document to_document(std::shared_ptr<Original> original, std::string name, const Home& home) {
  try {
    pb::ModelProto& model = original->model;
    if (model.graph().output().empty()) fail("its graph has no outputs");
    if (model.opset_import().empty()) {
      if (model.ir_version() >= 3) fail("it names no opset, so it may be cut short");
      model.add_opset_import()->set_version(1);
    }
    Document document = Reader(home).document(model);
    if (model.producer_name() == "pytorch") untie_initializers(document);
    document.name = std::move(name);
    document.original = std::move(original);
    return document;
  } catch (const InputError& error) {
    fail("{}: {}", name, error.what());
  }
}

void expect_within_protobuf_limit(uintmax_t bytes, const std::string& name) {
  if (bytes <= INT32_MAX) return;
  fail(
      "{} takes {}, but an ONNX file must stay under 2 GiB; export the model again with its "
      "weights as external data",
      name, format_bytes(static_cast<int64_t>(bytes)));
}

/// What frameworks save is often mistaken for a model, and may be of any size.
void reject_weights(std::string_view start, const std::string& name) {
  using namespace std::string_view_literals;
  const bool is_safetensors = start.size() > 8 && start.substr(4).starts_with("\0\0\0\0{"sv);
  const bool is_pickle = start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
  const bool is_zip = start.starts_with("PK\3\4");
  const bool is_pytorch = is_pickle || (is_zip && (start.find(".pkl") != std::string_view::npos ||
                                                   extension_of(name).starts_with(".pt")));
  if (!is_safetensors && !is_pytorch) return;
  fail(
      "{} is {}, not an ONNX model. Load it in PyTorch and export it with torch.onnx.export(model, "
      "(example,), \"model.onnx\"){}",
      name, is_pytorch ? "a PyTorch file" : "a safetensors file of weights",
      is_pytorch ? "" : ", or give it as --weights to a built-in network or an exported model");
}

/// Empty if the file cannot be read.
std::string start_of(const std::filesystem::path& path) {
  std::string start(4096, '\0');
  std::ifstream file(path, std::ios::binary);
  start.resize(file.read(start.data(), std::ssize(start)).gcount());
  return start;
}

[[noreturn]] void reject(std::string_view bytes, const std::string& name) {
  reject_placeholder(bytes, name);
  fail("{} is not an ONNX model, or it is damaged, cut short or nested too deeply", name);
}

}  // namespace

Document read_document(const std::filesystem::path& path) {
  auto original = std::make_shared<Original>();
  PlannedOutputs::expect_spared(path);
  std::error_code no_size;
  const uintmax_t bytes = std::filesystem::file_size(path, no_size);
  if (!no_size) reject_weights(start_of(path), path.string());
  if (!no_size) expect_within_protobuf_limit(bytes, path.string());
  std::ifstream file(path, std::ios::binary);
  if (!original->model.ParseFromIstream(&file) || !original->model.has_graph()) {
    const std::string start = start_of(path);
    // With nothing read, read_file can tell an empty file from one that cannot be opened.
    reject(start.empty() ? read_file(path) : start, path.string());
  }
  return to_document(std::move(original), path.string(), {path});
}

Document parse_document(std::string_view bytes, std::string name) {
  auto original = std::make_shared<Original>();
  expect_within_protobuf_limit(bytes.size(), name);
  const bool parsed = original->model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
  if (!parsed || !original->model.has_graph()) reject(bytes, name);
  return to_document(std::move(original), std::move(name), {});
}

Document to_document(pb::ModelProto model, const Document& source) {
  auto original = std::make_shared<Original>(Original{std::move(model)});
  Document document = Reader(Home{}, source.body.initializers).document(original->model);
  document.name = source.name;
  document.refusal = source.refusal;
  document.original = std::move(original);
  return document;
}

std::string qualified_name(const pb::FunctionProto& proto) {
  const Operation call{.source = {.op = proto.name()},
                       .domain = domain_of(proto.domain()),
                       .overload = proto.overload()};
  return call.qualified_name();
}

Function to_function(pb::FunctionProto proto) { return Reader(Home{}).function(proto); }

}  // namespace netlap::onnx
