// Edits the protobuf message, so that all else in the user's model stays as it is.
#include <algorithm>
#include <set>

#include "models/onnx/protos.h"
#include "models/onnx/tensor_proto.h"
#include "models/onnx/training_mode.h"

namespace netlap::onnx {
namespace {

using Kind = TrainingNode::Kind;
using Nodes = google::protobuf::RepeatedPtrField<pb::NodeProto>;
using NameSet = std::set<std::string>;

template <class Field, class Predicate>
void erase_from(Field& field, Predicate predicate) {
  field.erase(std::remove_if(field.begin(), field.end(), predicate), field.end());
}

std::string name_of(const std::string& name) { return name; }
std::string name_of(const pb::ValueInfoProto& info) { return info.name(); }

/// Adds what the node reads, in its subgraphs too.
void add_reads(const pb::NodeProto& node, NameSet& names) {
  names.insert(node.input().begin(), node.input().end());
  for (const pb::AttributeProto& attribute : node.attribute()) {
    for (const pb::NodeProto& inner : attribute.g().node()) add_reads(inner, names);
    for (const pb::ValueInfoProto& output : attribute.g().output()) names.insert(output.name());
  }
}

/// Edits the main graph or one function.
class Editor {
 public:
  Editor(const std::vector<TrainingNode>& nodes, const std::string& function, int opset)
      : opset_(opset) {
    for (const TrainingNode& node : nodes) {
      if (node.function == function) targets_[node.output] = &node;
    }
  }

  /// `Proto` is a graph or a function.
  template <class Proto>
  void edit(Proto& proto) {
    Nodes edited;
    for (pb::NodeProto& node : *proto.mutable_node()) {
      for (pb::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) edit(*attribute.mutable_g());
      }
      add_edited(std::move(node), edited);
    }
    proto.mutable_node()->Swap(&edited);
    remove_unused(proto);
  }

 private:
  void add_edited(pb::NodeProto node, Nodes& nodes) {
    const auto found = node.output().empty() ? targets_.end() : targets_.find(node.output(0));
    // Sibling subgraphs may use one name for different things.
    const auto is = [&](Kind kind, std::string_view op) {
      return found != targets_.end() && found->second->kind == kind && node.op_type() == op;
    };
    if (is(Kind::BatchNorm, "BatchNormalization") && node.input_size() == 5) {
      add_batch_norm(std::move(node), nodes);
    } else if (is(Kind::StochasticDepth, "Div")) {
      add_dropped_mask(node, *found->second, nodes);
    } else {
      if (is(Kind::Dropout, "Dropout")) switch_dropout_off(node);
      *nodes.Add() = std::move(node);
    }
  }

  void set_mode_attribute(pb::NodeProto& node) const {
    erase_from(*node.mutable_attribute(), [](const pb::AttributeProto& attribute) {
      return attribute.name() == "training_mode" || attribute.name() == "is_test";
    });
    if (opset_ >= 7) return;
    pb::AttributeProto& is_test = *node.add_attribute();
    is_test.set_name("is_test");
    is_test.set_type(pb::AttributeProto::INT);
    is_test.set_i(1);
  }

  /// A flag that is left out is false.
  void switch_dropout_off(pb::NodeProto& node) {
    set_mode_attribute(node);
    if (node.input_size() != 3) return;
    maybe_unused_.insert(node.input(2));
    node.mutable_input()->RemoveLast();
    if (node.input(1).empty()) node.mutable_input()->RemoveLast();
  }

  /// In inference mode it may have one output only. The others are means and variances in turn,
  /// and any reader of them gets the running ones.
  void add_batch_norm(pb::NodeProto node, Nodes& nodes) {
    set_mode_attribute(node);
    const Names outputs(node.output().begin(), node.output().end());
    node.mutable_output()->DeleteSubrange(1, node.output_size() - 1);
    *nodes.Add() = node;
    for (size_t i = 1; i < outputs.size(); ++i) {
      if (outputs[i].empty()) continue;
      add(nodes, "Identity", {node.input(i % 2 == 1 ? 3 : 4)}, outputs[i]);
      maybe_unused_.insert(outputs[i]);
    }
  }

  /// Dropout of ones has the distribution of the mask while training, and is 1 in inference.
  void add_dropped_mask(const pb::NodeProto& division, const TrainingNode& mask, Nodes& nodes) {
    const auto part = [&](const char* role) { return mask.output + ".netlap." + role; };
    const Tensor one = Tensor::full({dtype_from(mask.element_type), {1}}, 1);
    const double ratio = 1 - mask.survival;
    add(nodes, "Shape", {mask.shaped_like}, part("shape"));
    add(nodes, "ConstantOfShape", {part("shape")}, part("ones"), {{"value", one}});
    if (opset_ < 12) {
      add(nodes, "Dropout", {part("ones")}, mask.output, {{"ratio", ratio}});
    } else {
      add(nodes, "Constant", {}, part("ratio"), {{"value", Tensor::full({DType::F32, {}}, ratio)}});
      add(nodes, "Dropout", {part("ones"), part("ratio")}, mask.output);
    }
    if (!division.name().empty()) nodes.rbegin()->set_name(division.name());
    maybe_unused_.insert(division.input().begin(), division.input().end());
  }

  static void add(Nodes& nodes, const std::string& op, Names inputs, const std::string& output,
                  Attributes attributes = {}) {
    store({.source = {output + '.' + op, op, ""},
           .inputs = std::move(inputs),
           .outputs = {output},
           .attributes = std::move(attributes)},
          *nodes.Add());
  }

  /// Removes what only the edited nodes read, since other runtimes warn of it.
  template <class Proto>
  void remove_unused(Proto& proto) {
    NameSet used;
    NameSet removed;
    const auto is_unused = [&](const std::string& name) {
      return maybe_unused_.contains(name) && !used.contains(name);
    };
    for (bool changed = true; changed;) {
      used.clear();
      for (const auto& input : proto.input()) used.insert(name_of(input));
      for (const auto& output : proto.output()) used.insert(name_of(output));
      for (const pb::NodeProto& node : proto.node()) add_reads(node, used);
      changed = false;
      erase_from(*proto.mutable_node(), [&](const pb::NodeProto& node) {
        if (node.output_size() != 1 || !is_unused(node.output(0))) return false;
        removed.insert(node.output(0));
        add_reads(node, maybe_unused_);
        return changed = true;
      });
    }
    if constexpr (std::is_same_v<Proto, pb::GraphProto>) {
      erase_from(*proto.mutable_initializer(), [&](const pb::TensorProto& tensor) {
        return is_unused(tensor.name()) && removed.insert(tensor.name()).second;
      });
    }
    erase_from(*proto.mutable_value_info(),
               [&](const pb::ValueInfoProto& info) { return removed.contains(info.name()); });
  }

  int opset_;
  std::map<std::string, const TrainingNode*> targets_;  ///< by output
  NameSet maybe_unused_;
};

}  // namespace

Document for_inference(const Document& document) {
  const std::vector<TrainingNode> nodes = find_training_nodes(document);
  if (nodes.empty()) return document;
  pb::ModelProto model = to_model(document);
  Editor(nodes, "", document.opset).edit(*model.mutable_graph());
  for (pb::FunctionProto& proto : *model.mutable_functions()) {
    const std::string name = qualified_name(proto);
    const int opset = document.functions.at(name).opset;
    Editor(nodes, name, opset > 0 ? opset : document.opset).edit(proto);
  }
  return to_document(std::move(model), document);
}

}  // namespace netlap::onnx
