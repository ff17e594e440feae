// Edits the protobuf message, so that all else in the user's model stays as it is.
#include <algorithm>
#include <set>

#include "models/classes/head.h"
#include "models/onnx/protos.h"
#include "models/onnx/tensor_proto.h"

namespace netlap::onnx {
namespace {

using NameSet = std::set<std::string>;

/// `names`, and all that is computed from them.
NameSet downstream_of(NameSet names, const Body& body) {
  for (const Operation& node : body.operations) {
    const auto is_among = [&](const std::string& name) { return names.contains(name); };
    if (std::ranges::any_of(node.reads(), is_among))
      names.insert(node.outputs.begin(), node.outputs.end());
  }
  return names;
}

/// The operand's own name, unless something else reads it too.
std::string unshared_name(const Head::Operand& operand, const Body& body) {
  int64_t readers = std::ranges::count(body.outputs, operand.name);
  for (const Operation& node : body.operations)
    readers += std::ranges::count(node.reads(), operand.name);
  if (readers == 1) return operand.name;
  std::string name = operand.name + ".head";
  while (body.initializers.contains(name)) name += '_';
  return name;
}

void resize_output(const Head& head, int64_t classes, pb::ValueInfoProto& output) {
  Shape sizes;
  for (const auto& axis : output.type().tensor_type().shape().dim())
    sizes.push_back(axis.dim_value());
  const std::optional<int64_t> axis = head.class_axis(sizes);
  if (!axis) return;
  pb::TensorShapeProto& shape = *output.mutable_type()->mutable_tensor_type()->mutable_shape();
  shape.mutable_dim(static_cast<int>(*axis))->set_dim_value(classes);
}

/// Declares the initializer with this type, and as an input if it was one or the file's version
/// demands that.
void declare(const std::string& name, const TensorType& type, pb::ModelProto& model) {
  pb::GraphProto& graph = *model.mutable_graph();
  for (pb::TensorProto& tensor : *graph.mutable_initializer()) {
    if (tensor.name() == name) tensor.mutable_dims()->Assign(type.shape.begin(), type.shape.end());
  }
  auto& inputs = *graph.mutable_input();
  const auto found =
      std::ranges::find_if(inputs, [&](const auto& input) { return input.name() == name; });
  if (found == inputs.end() && model.ir_version() >= 4) return;
  pb::ValueInfoProto& input = found == inputs.end() ? *inputs.Add() : *found;
  input.set_name(name);
  input.clear_type();
  store(type, *input.mutable_type());
}

}  // namespace

Document with_head(const Document& document, const Head& head, int64_t classes,
                   const std::vector<Tensor>& parameters) {
  std::vector<Head::Operand> operands = head.parameters;
  for (size_t i = 0; i < operands.size(); ++i) operands[i].value = parameters[i];
  for (Head::Operand operand : head.sizes) {
    const Tensor sizes = operand.value.cast(DType::I64).clone();
    sizes.values<int64_t>()[operand.place] = classes;
    operand.value = sizes.cast(operand.value.dtype());
    operands.push_back(std::move(operand));
  }
  Document changed = document;
  NameSet resized;
  for (Head::Operand& operand : operands) {
    operand.name = unshared_name(operand, changed.body);
    changed.body.initializers[operand.name] = operand.value;
    resized.insert({operand.name, operand.reader});
  }
  resized = downstream_of(std::move(resized), document.body);

  pb::ModelProto model = to_model(changed);
  pb::GraphProto& graph = *model.mutable_graph();
  for (const Head::Operand& operand : operands) {
    declare(operand.name, operand.value.type(), model);
    for (pb::NodeProto& node : *graph.mutable_node()) {
      if (!node.output().empty() && node.output(0) == operand.reader)
        node.set_input(operand.input, operand.name);
    }
  }
  for (pb::ValueInfoProto& output : *graph.mutable_output()) {
    if (resized.contains(output.name())) resize_output(head, classes, output);
  }
  auto& shapes = *graph.mutable_value_info();
  const auto is_stale = [&](const pb::ValueInfoProto& info) {
    return resized.contains(info.name());
  };
  shapes.erase(std::remove_if(shapes.begin(), shapes.end(), is_stale), shapes.end());
  return to_document(std::move(model), changed);
}

}  // namespace netlap::onnx
