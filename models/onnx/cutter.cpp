#include "models/onnx/cutter.h"

#include <algorithm>

#include "models/onnx/protos.h"

namespace netlap::onnx {
namespace {

Signature signature_of(const std::string& name, const TensorType& type) {
  Signature signature{name, type.dtype, std::vector<Dimension>()};
  for (const int64_t size : type.shape) signature.shape->push_back({size, ""});
  return signature;
}

/// The same cut of the message, so that a saved part keeps its opsets, functions and subgraphs.
pb::ModelProto cut_message(pb::ModelProto model, const Document& part,
                           const std::set<std::string>& defined, Importer& importer) {
  pb::GraphProto graph;
  graph.set_name(part.name);
  for (pb::NodeProto& node : *model.mutable_graph()->mutable_node()) {
    const auto is_kept = [&](const std::string& name) {
      return !name.empty() && defined.contains(name);
    };
    if (std::ranges::any_of(node.output(), is_kept)) *graph.add_node() = std::move(node);
  }
  const auto declare = [&](const std::string& name, pb::ValueInfoProto& info) {
    info.set_name(name);
    store(importer.type_of(name), *info.mutable_type());
  };
  for (const std::string& name : part.body.inputs) declare(name, *graph.add_input());
  for (const std::string& name : part.body.outputs) declare(name, *graph.add_output());
  *model.mutable_graph() = std::move(graph);
  model.clear_training_info();
  // Until version 4, each initializer had to be an input too. Nothing that netlap reads needs more
  // than version 10, and other runtimes refuse one that is newer than they are.
  model.set_ir_version(std::clamp<int64_t>(model.ir_version(), 4, 10));
  return model;
}

}  // namespace

Cutter::Cutter(const Document& document, const NamedTensors& inputs)
    : document_(document), importer_(document, {}) {
  for (const auto& [name, value] : inputs) importer_.add_input(name, value.type(), value);
  importer_.run();
}

bool Cutter::is_constant(const Operation& operation) {
  return std::ranges::all_of(operation.outputs, [&](const std::string& name) {
    return name.empty() || importer_.constant_of(name).has_value();
  });
}

Document Cutter::cut(const std::vector<bool>& kept, std::string name) {
  Document part{
      .name = std::move(name), .opset = document_.opset, .functions = document_.functions};
  std::set<std::string> defined;
  std::set<std::string> read_inside;
  std::set<std::string> read_outside(document_.body.outputs.begin(), document_.body.outputs.end());
  for (size_t i = 0; i < kept.size(); ++i) {
    const Operation& operation = document_.body.operations[i];
    const Names reads = operation.reads();
    if (!kept[i]) {
      read_outside.insert(reads.begin(), reads.end());
      continue;
    }
    for (const std::string& read : reads) {
      if (!read_inside.insert(read).second || defined.contains(read)) continue;
      if (const std::optional<Tensor> value = importer_.constant_of(read)) {
        part.body.initializers[read] = *value;
      } else {
        part.inputs.push_back(signature_of(read, importer_.type_of(read)));
        part.body.inputs.push_back(read);
      }
    }
    defined.insert(operation.outputs.begin(), operation.outputs.end());
    part.body.operations.push_back(operation);
  }
  for (const Operation& operation : part.body.operations) {
    for (const std::string& made : operation.outputs) {
      if (made.empty() || (read_inside.contains(made) && !read_outside.contains(made))) continue;
      part.outputs.push_back(signature_of(made, importer_.type_of(made)));
      part.body.outputs.push_back(made);
    }
  }
  if (document_.original) {
    part.original = std::make_shared<Original>(
        Original{cut_message(document_.original->model, part, defined, importer_)});
  }
  return part;
}

}  // namespace netlap::onnx
