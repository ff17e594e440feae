#include <algorithm>
#include <initializer_list>
#include <unordered_map>

#include "models/classes/head.h"
#include "models/onnx/attribute_or.h"
#include "runtime/base/text.h"

namespace netlap::onnx {
namespace {

bool is_one_of(const Operation& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, node.qualified_name()) > 0;
}

/// Whether it gives its first input's elements in their order.
bool only_relabels(const Operation& node) {
  return !node.inputs.empty() && is_one_of(node, {"Identity", "Cast", "CastLike", "Flatten",
                                                  "Reshape", "Squeeze", "Unsqueeze"});
}

/// Whether it treats all classes alike, however many there are.
bool passes_classes(const Operation& node) {
  return only_relabels(node) ||
         is_one_of(node, {"Softmax", "LogSoftmax", "Sigmoid", "Dropout", "Transpose", "Resize",
                          "Upsample", "AveragePool", "MaxPool", "GlobalAveragePool",
                          "GlobalMaxPool", "ReduceMean", "ReduceMax"});
}

class HeadFinder {
 public:
  explicit HeadFinder(const Document& document) : document_(document) {
    for (const Operation& node : document.body.operations) {
      for (const std::string& name : node.outputs) producers_[name] = &node;
      for (const std::string& name : node.reads()) ++readers_[name];
    }
  }

  Head find() && {
    search(document_.body.outputs.at(0), Path::Plain, 0);
    return std::move(head_);
  }

 private:
  /// SqueezeNet has a ReLU after its head, and DeiT adds two heads. A sum together with a ReLU is
  /// a residual block.
  enum class Path : uint8_t { Plain, AfterRelu, InSum };
  /// No exporter puts more nodes after a head, and a damaged file must not exhaust the stack.
  static constexpr int kDeepest = 32;

  [[noreturn]] void give_up(const std::string& reason) const {
    fail(
        "cannot change the classes of {}: {}. Output \"{}\" must come from a Gemm, MatMul or Conv "
        "with stored float weights",
        document_.name, reason, document_.body.outputs[0]);
  }

  [[noreturn]] void give_up_at(const Operation& node) const {
    give_up("the search for its last layer ends at " + Origin(node.source).label());
  }

  /// Null unless it is the first output of a node.
  const Operation* producer(const std::string& name) const {
    const auto found = producers_.find(name);
    return found != producers_.end() && found->second->outputs[0] == name ? found->second : nullptr;
  }

  static std::string input_of(const Operation& node, int input) {
    return input < std::ssize(node.inputs) ? node.inputs[input] : "";
  }

  /// The value of an initializer or a Constant; empty for any other name.
  Tensor stored(const std::string& name) const {
    const NamedTensors& initializers = document_.body.initializers;
    if (initializers.contains(name)) return initializers.at(name);
    const Operation* node = producer(name);
    if (node == nullptr || !is_one_of(*node, {"Constant"})) return {};
    if (const Shape list = attribute_or(*node, "value_ints", Shape{}); !list.empty()) {
      return Tensor::of({std::ssize(list)}, list);
    }
    return attribute_or(*node, "value", Tensor());
  }

  /// The nodes from `node` back to the one that reads the stored tensor behind its input; empty if
  /// that input is computed from anything else.
  std::vector<const Operation*> way_to_stored(const Operation& node, int input) const {
    std::vector<const Operation*> way = {&node};
    for (std::string name = input_of(node, input); !stored(name); name = way.back()->inputs[0]) {
      const Operation* next = producer(name);
      if (next == nullptr || next->inputs.empty()) return {};
      if (!only_relabels(*next) && !is_one_of(*next, {"Transpose"})) return {};
      way.push_back(next);
    }
    return way;
  }

  std::optional<Head::Operand> operand(const Operation& node, int input) const {
    const std::vector<const Operation*> way = way_to_stored(node, input);
    if (way.empty()) return std::nullopt;
    if (way.size() > 1) input = 0;
    const std::string& name = way.back()->inputs[input];
    return Head::Operand{way.back()->outputs[0], input, name, stored(name)};
  }

  /// The nodes between a parameter and the head would pass its new size on to their other readers.
  void expect_unshared(const std::vector<const Operation*>& way) const {
    for (size_t i = 1; i < way.size(); ++i) {
      if (readers_.at(way[i]->outputs[0]) == 1) continue;
      give_up("another layer reads the result of " + Origin(way[i]->source).label() + " too");
    }
  }

  void search(const std::string& name, Path path, int depth) {
    const Operation* found = producer(name);
    if (found == nullptr)
      give_up(fmt::format("the search for its last layer ends at \"{}\"", name));
    const Operation& node = *found;
    if (depth > kDeepest) give_up_at(node);
    const auto follow = [&](int input, Path further) {
      search(input_of(node, input), further, depth + 1);
    };
    if (is_one_of(node, {"Gemm", "MatMul", "Conv"})) {
      add_layer(node);
    } else if (passes_classes(node)) {
      follow(0, path);
      add_sizes(node);
    } else if (is_one_of(node, {"Relu"}) && path != Path::InSum) {
      follow(0, Path::AfterRelu);
    } else if (is_one_of(node, {"Add", "Mul", "Div"}) && (operand(node, 0) || operand(node, 1))) {
      const int constant = operand(node, 1) ? 1 : 0;
      follow(1 - constant, path);
      if (is_one_of(node, {"Add"})) {
        add_bias(node, constant);
      } else if (operand(node, constant)->value.count() != 1) {
        give_up_at(node);
      }
    } else if (is_one_of(node, {"Add"}) && path == Path::Plain) {
      follow(0, Path::InSum);
      follow(1, Path::InSum);
    } else {
      give_up_at(node);
    }
  }

  void add_layer(const Operation& node) {
    std::optional<Head::Operand> weight = operand(node, 1);
    const bool convolves = is_one_of(node, {"Conv"});
    if (!weight || !is_float(weight->value.dtype()) || weight->value.count() == 0 ||
        (convolves ? weight->value.rank() < 3 : weight->value.rank() != 2) ||
        attribute_or<int64_t>(node, "group", 1) != 1) {
      give_up_at(node);
    }
    weight->place = convolves || attribute_or<int64_t>(node, "transB", 0) != 0 ? 0 : 1;
    const std::vector<const Operation*> way = way_to_stored(node, 1);
    expect_unshared(way);
    const int64_t rank = weight->value.rank();
    for (size_t i = 1; i < way.size(); ++i) {
      if (is_one_of(*way[i], {"Identity", "Cast", "CastLike"})) continue;
      if (!is_one_of(*way[i], {"Transpose"})) give_up_at(*way[i]);
      const Shape order = attribute_or(*way[i], "perm", Shape{});
      weight->place = std::ssize(order) == rank ? order[weight->place] : rank - 1 - weight->place;
      if (weight->place < 0 || weight->place >= rank) give_up_at(*way[i]);
    }
    const int64_t classes = weight->value.shape()[weight->place];
    if (head_.classes != 0 && head_.classes != classes) give_up_at(node);
    head_.classes = classes;
    head_.is_convolution = convolves;
    weight->fan_in = weight->value.count() / classes;
    head_.parameters.push_back(*weight);
    if (!input_of(node, 2).empty()) add_bias(node, 2);
  }

  void add_bias(const Operation& node, int input) {
    std::optional<Head::Operand> bias = operand(node, input);
    if (!bias) give_up_at(node);
    const Shape& shape = bias->value.shape();
    const auto axis = std::ranges::find(shape, head_.classes);
    if (axis == shape.end() && bias->value.count() == 1) return;
    if (axis == shape.end() || bias->value.count() != head_.classes) give_up_at(node);
    const std::vector<const Operation*> way = way_to_stored(node, input);
    expect_unshared(way);
    for (size_t i = 1; i < way.size(); ++i) add_sizes(*way[i]);
    bias->place = axis - shape.begin();
    bias->fan_in = head_.parameters.back().fan_in;
    head_.parameters.push_back(*bias);
  }

  /// Notes where a Reshape or Resize spells out the number of classes, if it does.
  void add_sizes(const Operation& node) {
    if (!is_one_of(node, {"Reshape", "Resize"})) return;
    const int input = is_one_of(node, {"Resize"}) ? 3 : 1;
    std::vector<std::optional<Head::Operand>> pieces = {operand(node, input)};
    if (const Operation* list = producer(input_of(node, input));
        list && is_one_of(*list, {"Concat"})) {
      pieces.clear();
      for (int i = 0; i < std::ssize(list->inputs); ++i) pieces.push_back(operand(*list, i));
    }
    Shape sizes;
    std::vector<Head::Operand> places;
    for (const std::optional<Head::Operand>& piece : pieces) {
      // A computed piece stands for one size, which is all that it takes to tell the batch's.
      const Shape values = piece ? piece->value.to_vector<int64_t>() : Shape{-1};
      for (int64_t i = 0; i < std::ssize(values); ++i) {
        sizes.push_back(values[i]);
        places.emplace_back(piece.value_or(Head::Operand{})).place = i;
      }
    }
    if (const auto axis = head_.class_axis(sizes)) head_.sizes.push_back(places[*axis]);
  }

  const Document& document_;
  std::unordered_map<std::string, const Operation*> producers_;
  std::unordered_map<std::string, int> readers_;
  Head head_;
};

}  // namespace

std::optional<int64_t> Head::class_axis(const Shape& shape) const {
  std::optional<int64_t> found;
  for (int64_t axis = shape.size() > 1 ? 1 : 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == classes && !(found && is_convolution)) found = axis;
  }
  return found;
}

Head find_head(const Document& document) { return HeadFinder(document).find(); }

Document without_final(const Document& document, const std::string& output, const std::string& op) {
  Document changed = document;
  std::string name = output;
  auto& nodes = changed.body.operations;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (node->outputs != Names{name}) continue;
    if (node->qualified_name() == op) {
      node->source.op = "Identity";
      node->attributes.clear();
      break;
    }
    if (!only_relabels(*node)) break;
    name = node->inputs[0];
  }
  return changed;
}

}  // namespace netlap::onnx
