#include "models/onnx/edit.h"

#include <onnx/version_converter/convert.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "models/onnx/protos.h"
#include "runtime/base/text.h"

namespace netlap::onnx {
namespace {

using NameSet = std::set<std::string>;

/// The names that the outputs depend on.
NameSet live_names(const Body& body) {
  NameSet live(body.outputs.begin(), body.outputs.end());
  for (const Operation& operation : std::views::reverse(body.operations)) {
    if (std::ranges::none_of(operation.outputs, [&](auto& name) { return live.contains(name); })) {
      continue;
    }
    live.insert(operation.outputs.begin(), operation.outputs.end());
    for (const std::string& name : operation.reads()) live.insert(name);
  }
  live.erase("");
  return live;
}

Document without_unused(Document document) {
  const NameSet live = live_names(document.body);
  pb::ModelProto model = to_model(document);
  pb::GraphProto& graph = *model.mutable_graph();
  const auto erase = [](auto& field, auto is_unused) {
    field.erase(std::remove_if(field.begin(), field.end(), is_unused), field.end());
  };
  const auto is_dead = [&](const auto& named) { return !live.contains(named.name()); };
  erase(*graph.mutable_node(), [&](const pb::NodeProto& node) {
    return std::ranges::none_of(node.output(), [&](auto& name) { return live.contains(name); });
  });
  erase(*graph.mutable_input(), [&](const pb::ValueInfoProto& input) {
    return is_dead(input) && document.body.initializers.contains(input.name());
  });
  erase(*graph.mutable_initializer(), is_dead);
  erase(*graph.mutable_value_info(), is_dead);
  std::erase_if(document.body.initializers,
                [&](auto& entry) { return !live.contains(entry.first); });
  return to_document(std::move(model), document);
}

}  // namespace

Document with_node_names(const Document& document) {
  std::map<Names, std::string> names;
  for (const Operation& operation : document.body.operations) {
    names[operation.outputs] = operation.source.name;
  }
  pb::ModelProto model = to_model(document);
  NameSet taken = {""};
  for (const pb::NodeProto& node : model.graph().node()) taken.insert(node.name());
  for (pb::NodeProto& node : *model.mutable_graph()->mutable_node()) {
    const std::string& name = names[{node.output().begin(), node.output().end()}];
    if (node.name().empty() && taken.insert(name).second) node.set_name(name);
  }
  return to_document(std::move(model), document);
}

Document with_opset(const Document& document, int opset) {
  if (document.opset >= opset) return document;
  const auto refuse = [&](std::string_view why) {
    fail("{} cannot be converted from opset {} to {}: {}; export it at opset {} or later",
         document.name, document.opset, opset, why, opset);
  };
  if (!document.functions.empty()) refuse("it has functions of its own");
  pb::ModelProto model = to_model(document);
  // The first versions of the format that have these opsets' types.
  model.set_ir_version(std::max<int64_t>(model.ir_version(), opset < 19 ? 7 : 9));
  try {
    model = pb::version_conversion::ConvertVersion(model, opset);
  } catch (const std::runtime_error& error) {
    refuse(error.what());
  }
  return to_document(std::move(model), document);
}

Document rewired(const Document& document, const std::vector<Rewiring>& rewirings,
                 const NamedTensors& initializers) {
  Document extended = document;
  extended.body.initializers.insert(initializers.begin(), initializers.end());
  pb::ModelProto model = to_model(extended);
  std::multimap<std::string, const Rewiring*> by_node;
  for (const Rewiring& rewiring : rewirings) by_node.emplace(rewiring.node, &rewiring);
  NameSet added;
  google::protobuf::RepeatedPtrField<pb::NodeProto> nodes;
  for (pb::NodeProto& node : *model.mutable_graph()->mutable_node()) {
    const auto [first, last] = by_node.equal_range(node.output().empty() ? "" : node.output(0));
    for (const Rewiring* rewiring : std::ranges::subrange(first, last) | std::views::values) {
      for (const Operation& operation : rewiring->before) {
        if (added.insert(operation.outputs.front()).second) store(operation, *nodes.Add());
      }
      node.set_input(static_cast<int>(rewiring->input), rewiring->value);
    }
    *nodes.Add() = std::move(node);
  }
  model.mutable_graph()->mutable_node()->Swap(&nodes);
  return without_unused(to_document(std::move(model), extended));
}

}  // namespace netlap::onnx
