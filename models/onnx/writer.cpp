#include "models/onnx/writer.h"

#include <algorithm>

#include "models/onnx/module_path.h"
#include "runtime/base/text.h"

namespace netlap::onnx {

Writer::Writer(std::string name, int opset) : document_{std::move(name), opset} {}

std::string Writer::input(Signature signature) {
  document_.body.inputs.push_back(signature.name);
  return document_.inputs.emplace_back(std::move(signature)).name;
}

std::string Writer::initializer(std::string name, Tensor value) {
  document_.body.initializers[name] = std::move(value);
  return name;
}

std::string Writer::node(std::string op, std::string name, Names inputs, Attributes attributes) {
  return node(std::move(op), std::move(name), std::move(inputs), std::move(attributes), 1).front();
}

Names Writer::node(std::string op, std::string name, Names inputs, Attributes attributes,
                   int results) {
  Names outputs;
  for (int i = 0; i < results; ++i) outputs.push_back(fmt::format("{}_output_{}", name, i));
  std::string module = module_from_node_name(name);
  document_.body.operations.push_back(
      {.source = {std::move(name), std::move(op), std::move(module)},
       .inputs = std::move(inputs),
       .outputs = outputs,
       .attributes = std::move(attributes)});
  return outputs;
}

void Writer::output(const std::string& value, Signature signature) {
  Body& body = document_.body;
  if (value != signature.name) {
    body.operations.push_back({.source = {signature.name, "Identity", ""},
                               .inputs = {value},
                               .outputs = {signature.name}});
  }
  body.outputs.push_back(signature.name);
  document_.outputs.push_back(std::move(signature));
}

Network Writer::finish() && {
  sort_operations(document_.body);
  return Network(std::move(document_));
}

}  // namespace netlap::onnx
