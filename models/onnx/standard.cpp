// What is asked of ONNX's schemas: which operators exist, and their function bodies.
#include <onnx/defs/schema.h>

#include "models/onnx/model_file.h"
#include "models/onnx/protos.h"
#include "runtime/base/text.h"

namespace netlap::onnx {
namespace {

pb::FunctionProto build_function(const pb::OpSchema& schema, const pb::NodeProto& node,
                                 const std::vector<std::optional<TensorType>>& inputs) {
  schema.Verify(node);
  // A body brings its own opset, so the newest serves every model that has this schema.
  if (!schema.HasContextDependentFunction()) {
    return *schema.GetFunction(schema.function_opset_versions().back());
  }
  std::vector<pb::TypeProto> types(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]) store(*inputs[i], types[i]);
  }
  pb::FunctionProto proto;
  const pb::FunctionBodyBuildContextImpl context(node, types);
  const int opset = schema.context_dependent_function_opset_versions().back();
  if (!schema.BuildContextDependentFunction(context, proto, opset)) {
    fail("the standard does not define it for these inputs and attributes");
  }
  return proto;
}

}  // namespace

std::map<std::string, int> standard_operators() {
  std::map<std::string, int> firsts;
  for (const pb::OpSchema& schema : pb::OpSchemaRegistry::get_all_schemas_with_history()) {
    if (!schema.domain().empty()) continue;
    int& first = firsts.try_emplace(schema.Name(), INT32_MAX).first->second;
    first = std::min(first, schema.since_version());
  }
  return firsts;
}

bool has_standard_function(const std::string& op, int opset) {
  const pb::OpSchema* schema = pb::OpSchemaRegistry::Schema(op, opset);
  return schema && (schema->HasFunction() || schema->HasContextDependentFunction());
}

Function standard_function(const Operation& operation, int opset,
                           const std::vector<std::optional<TensorType>>& inputs) {
  if (!has_standard_function(operation.source.op, opset)) {
    fail("opset {} has no such operator, or it is not supported", opset);
  }
  const pb::OpSchema& schema = *pb::OpSchemaRegistry::Schema(operation.source.op, opset);
  pb::NodeProto node;
  store(operation, node);
  pb::FunctionProto proto;
  try {
    proto = build_function(schema, node, inputs);
  } catch (const std::exception& error) {
    fail("{}", error.what());
  }
  for (const auto& [name, attribute] : schema.attributes()) {
    if (attribute.default_value.has_type()) *proto.add_attribute_proto() = attribute.default_value;
  }
  return to_function(std::move(proto));
}

}  // namespace netlap::onnx
