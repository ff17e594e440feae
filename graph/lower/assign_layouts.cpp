#include "graph/lower/assign_layouts.h"

#include <algorithm>
#include <set>

#include "graph/ir/constants.h"
#include "graph/ir/leaves.h"
#include "graph/lower/lower.h"
#include "ops/cpu/evaluate.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/fused.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/views.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// For each node, whether a convolution takes its result as an image, at once or after work that
/// keeps the layout.
std::vector<bool> find_images(const Graph& graph) {
  std::vector<bool> is_image(graph.size());
  for (int i = graph.size() - 1; i >= 0; --i) {
    const Node& node = graph.nodes[i];
    if (is_convolution(node.op)) is_image[node.input(0).node] = true;
    const bool keeps_layout = node.as<Pointwise>() || node.as<Pad>() || node.as<Concat>();
    if (!node.as<ConvGradWeight>() && !(is_image[i] && keeps_layout)) continue;
    for (const Value input : node.inputs) is_image[input.node] = true;
  }
  return is_image;
}

/// The axis order of the copy that lets a view op apply to `source`. The result is channels-last if
/// it is an image, or repeats the pixels of a channels-last tensor as upsampling does.
Axes order_for(const Node& node, const View& source, bool is_image) {
  const Op& view_op = node.op;
  if (is_image) {
    const View image = View::dense(node.types[0], channels_last(node.types[0].rank()));
    if (const std::optional<View> before = image.reshaped(source.shape)) return before->order();
  }
  const bool repeats_pixels = source.rank() > 2 && source.strides[1] == 1 &&
                              source.distinct_bytes() < source.type().bytes();
  if (repeats_pixels && view_op.view(View::dense(source.type(), channels_last(source.rank())))) {
    return channels_last(source.rank());
  }
  return all_axes(source.rank());
}

/// The place of one Concat's result in a later one's.
struct Enclosure {
  int outer = 0;
  Shape starts;
};

/// For each Concat that makes up most of another, and so may decide the layout of both.
std::map<int, Enclosure> find_enclosures(const Graph& graph) {
  std::map<int, Enclosure> enclosures;
  for (int i = 0; i < graph.size(); ++i) {
    const auto* concat = graph.nodes[i].as<Concat>();
    if (!concat) continue;
    const TensorType& whole = graph.type({i});
    Shape starts(whole.rank());
    for (const Value part : graph.nodes[i].inputs) {
      if (graph.producer(part).as<Concat>() && 2 * graph.type(part).count() >= whole.count()) {
        enclosures.try_emplace(part.node, Enclosure{i, starts});
      }
      starts[concat->axis] += graph.type(part).shape[concat->axis];
    }
  }
  return enclosures;
}

class LayoutAssignment {
 public:
  LayoutAssignment(const Graph& old, const CompileOptions& options)
      : old_(old),
        old_uses_(count_uses(old)),
        enclosures_(find_enclosures(old)),
        is_image_(find_images(old)),
        options_(options) {}

  LaidOut run() && {
    for (int i = 0; i < old_.size(); ++i) {
      Node node = old_.nodes[i];
      node.inputs = moved_.at(node.inputs);
      const Values results = visit(std::move(node), i);
      for (int j = 0; j < std::ssize(results); ++j) moved_[{i, j}] = results[j];
    }
    Graph& graph = out_.graph;
    graph.inputs = moved_.at(old_.inputs);
    for (const auto& [name, value] : old_.outputs) {
      graph.outputs.push_back({name, own_buffer(moved_.at(value), "an output")});
      out_.buffers[place(graph.outputs.back().value).buffer].kind = Buffer::Kind::Output;
    }
    for (const auto& [variable, value] : old_.updates) {
      graph.updates.push_back({moved_.at(variable), own_buffer(moved_.at(value), "a variable")});
    }
    return std::move(out_);
  }

 private:
  const Operand& place(Value value) const { return out_.places.at(value); }
  const View& view(Value value) const { return place(value).view; }

  Operand new_buffer(const TensorType& type, const Axes& order, Buffer buffer = {}) {
    buffer.bytes = type.bytes();
    out_.buffers.push_back(std::move(buffer));
    return {static_cast<int>(out_.buffers.size()) - 1, View::dense(type, order)};
  }

  Values append(Node node, const std::vector<Operand>& places) {
    const int index = out_.graph.size();
    for (int i = 0; i < std::ssize(places); ++i) {
      out_.places[{index, i}] = places[i];
      out_.roots[{index, i}] = node.op.is_view() ? out_.roots.at(node.input(0)) : Value{index, i};
    }
    out_.graph.nodes.push_back(std::move(node));
    return out_.graph.results(index);
  }

  /// The first of several Concats that enclose one another makes the buffer for them all.
  Operand concat_place(int index, const Axes& order) {
    std::vector<int> chain = {index};
    while (!concat_places_.contains(chain.back()) && enclosures_.contains(chain.back())) {
      chain.push_back(enclosures_.at(chain.back()).outer);
    }
    if (!concat_places_.contains(chain.back())) {
      concat_places_[chain.back()] = new_buffer(old_.type({chain.back()}), order);
    }
    for (auto inner = chain.rbegin() + 1; inner != chain.rend(); ++inner) {
      const auto& [outer, starts] = enclosures_.at(*inner);
      const Operand& whole = concat_places_.at(outer);
      concat_places_[*inner] = {whole.buffer, whole.view.sliced(starts, Shape(starts.size(), 1),
                                                                old_.type({*inner}).shape)};
    }
    return concat_places_.at(index);
  }

  Values visit(Node node, int index) {
    const Node& original = old_.nodes[index];
    if (node.inputs.empty()) return visit_leaf(std::move(node));
    if (node.op.is_view()) return visit_view(std::move(node), index);
    std::vector<View> views;
    for (const Value input : node.inputs) views.push_back(view(input));
    Layouts layouts = node.op.layouts(views, node.types);
    // A sequence of tokens stays row-major when something transposed is added to it.
    const View tokens = View::row_major(node.types[0]);
    if (node.as<Pointwise>() && !is_image_[index] && tokens.rank() == 3 &&
        std::ranges::count(views, tokens.strides, &View::strides) > 0) {
      layouts.outputs[0] = tokens.order();
    }
    override_as_asked(node, layouts);
    std::vector<Operand> places;
    for (size_t i = 0; i < node.types.size(); ++i) {
      places.push_back(node.as<Concat>() ? concat_place(index, layouts.outputs[i])
                                         : new_buffer(node.types[i], layouts.outputs[i]));
    }
    if (const auto* concat = node.as<Concat>())
      gather_parts(node, original, concat->axis, places[0]);
    if (const std::optional<size_t> i = node.op.traits().aliased_input) {
      node.inputs[*i] = overwritable(node, *i, is_read_once(original.input(*i)), places[0]);
      layouts.copies[*i].reset();
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!layouts.copies[i]) continue;
      node.inputs[i] = copy(node.inputs[i], *layouts.copies[i], node.op.name(), node.origin);
    }
    return append(std::move(node), places);
  }

  /// Whether just one reader sees the memory of a value of the old graph, through any view.
  bool is_read_once(Value old) const {
    const Node& maker = old_.producer(old);
    return old_uses_.at(old) == 1 && (!maker.op.is_view() || is_read_once(maker.input(0)));
  }

  /// Makes an input and the node's `result` share memory, and returns that input. The result moves
  /// to the input's buffer if nothing else needs that, and otherwise starts as a copy of the input.
  Value overwritable(const Node& node, size_t index, bool is_only_reader, Operand& result) {
    const Value input = node.input(index);
    // The parts of a Concat may have other readers.
    const bool has_parts = out_.graph.producer(out_.roots.at(input)).as<Concat>() != nullptr;
    if (is_only_reader && !has_parts && view(input) == result.view && is_claimable(input)) {
      result = place(input);
      return input;
    }
    const std::string reason = fmt::format("{} {}", node.op.name(), Copy::kForOverwriting);
    return copy_to(input, result, reason, node.origin);
  }

  Values visit_leaf(Node node) {
    Buffer buffer{.kind = Buffer::Kind::Input};
    if (const auto* constant = node.as<Constant>()) {
      buffer = {.kind = Buffer::Kind::Constant, .data = constant->value};
    } else if (const auto* variable = node.as<Variable>()) {
      buffer = {.kind = Buffer::Kind::Variable, .data = variable->initial, .name = variable->name};
    }
    const Operand operand = new_buffer(node.types[0], all_axes(node.types[0].rank()), buffer);
    return append(std::move(node), {operand});
  }

  Values visit_view(Node node, int index) {
    Value& source = node.inputs[0];
    if (!node.op.view(view(source))) {
      const bool is_image = is_image_[index] && options_.layout != ConvLayout::Nchw;
      source = copy(source, order_for(node, view(source), is_image), node.op.name(), node.origin);
    }
    const Operand operand{place(source).buffer, node.op.view(view(source)).value()};
    return append(std::move(node), {operand});
  }

  /// Applies the options that exist to show what another choice would cost.
  void override_as_asked(const Node& node, Layouts& layouts) const {
    if (!is_convolution(node.op) && !node.as<MatMul>()) return;
    const bool nchw = is_convolution(node.op) && options_.layout == ConvLayout::Nchw;
    if (nchw) layouts.outputs[0] = all_axes(node.types[0].rank());
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const View& operand = view(node.inputs[i]);
      const bool is_constant =
          out_.buffers[place(node.inputs[i]).buffer].kind == Buffer::Kind::Constant;
      std::optional<Axes>& copy = layouts.copies[i];
      if (nchw) copy = unless_dense(operand, all_axes(operand.rank()));
      if (options_.contiguity == Contiguity::Strided && i < 2 && !is_constant) copy.reset();
      if (options_.contiguity == Contiguity::Copy && !copy && !operand.is_dense()) {
        copy = all_axes(operand.rank());
      }
    }
  }

  /// `Slice "a", Transpose "b"`: the views between a value and the memory that it is in.
  std::string views_behind(Value value) const {
    std::vector<std::string> labels;
    for (; out_.graph.producer(value).op.is_view(); value = out_.graph.producer(value).input(0)) {
      const Origin& origin = out_.graph.producer(value).origin;
      if (labels.size() == 3) break;
      if (!origin.sources().empty() && (labels.empty() || labels.front() != origin.label())) {
        labels.insert(labels.begin(), origin.label());
      }
    }
    return join(labels, ", ");
  }

  Value copy_to(Value value, const Operand& target, std::string reason, const Origin& origin) {
    return append({Copy{std::move(reason)}, {value}, {view(value).type()}, origin}, {target})[0];
  }

  std::string reason_for(Value value, const View& wanted, std::string_view reader) const {
    const View& found = view(value);
    const std::string views = views_behind(value);
    const bool is_misaligned = found.strides == wanted.strides && found.alignment() < 16;
    if (found.strides == wanted.strides && !is_misaligned) {
      return fmt::format("{} needs memory of its own", reader);
    }
    return fmt::format("{} needs {}, but its operand is {}{}", reader,
                       is_misaligned ? "16-byte alignment" : layout_name(wanted),
                       is_misaligned ? "offset" : layout_name(found),
                       views.empty() ? "" : " after " + views);
  }

  Value copy(Value value, const Axes& order, std::string_view reader, const Origin& origin) {
    Value& made = copies_[{value, order}];
    if (made) return made;
    const TensorType type = view(value).type();
    if (const Buffer source = out_.buffers[place(value).buffer];
        source.kind == Buffer::Kind::Constant) {
      const Tensor data = laid_out({source.data, view(value).transposed(order)});
      const Operand target =
          new_buffer(type, order, {.kind = Buffer::Kind::Constant, .data = data});
      return made = append({Constant{data.reshaped(type.shape)}, {}, {type}, origin}, {target})[0];
    }
    const Operand target = new_buffer(type, order);
    return made = copy_to(value, target, reason_for(value, target.view, reader), origin);
  }

  /// Whether `value` exactly fills a temporary buffer that nothing has claimed.
  bool is_claimable(Value value) const {
    const Operand& operand = place(value);
    return fills(operand, out_.buffers[operand.buffer]) && !claimed_.contains(operand.buffer);
  }

  bool claim(Value value) {
    return is_claimable(value) && claimed_.insert(place(value).buffer).second;
  }

  Value own_buffer(Value value, std::string_view reader) {
    const TensorType type = view(value).type();
    if (view(value) == View::row_major(type) && claim(value)) return value;
    const Operand target = new_buffer(type, all_axes(type.rank()));
    claimed_.insert(target.buffer);
    if (type.count() == 0) return append({Constant{Tensor(type)}, {}, {type}}, {target})[0];
    const Origin origin = out_.graph.producer(value).origin;
    return copy_to(value, target, reason_for(value, target.view, reader), origin);
  }

  /// Moves the result that `part` is a view of, so that `part` comes to lie in `slice` of `whole`.
  /// False unless its op writes strided rows, and strides can express that.
  bool move_into(Value part, View slice, int whole) {
    const Value root = out_.roots.at(part);
    if (!out_.graph.producer(root).op.traits().writes_strided_rows) return false;
    const int64_t offset = std::exchange(slice.offset, 0);
    for (Value at = part; at != root; at = out_.graph.producer(at).input(0)) {
      const Node& node = out_.graph.producer(at);
      std::optional<View> before;
      if (node.as<Reshape>()) before = slice.reshaped(view(node.input(0)).shape);
      if (const auto* op = node.as<Transpose>()) before = slice.transposed(inverse(op->order));
      if (!before) return false;
      slice = *before;
    }
    const auto is_aligned = [&](int64_t count) { return count * size_of(slice.dtype) % 16 == 0; };
    if (slice.strides.back() != 1 || !is_aligned(offset) ||
        !std::all_of(slice.strides.begin(), slice.strides.end() - 1, is_aligned) || !claim(root)) {
      return false;
    }
    out_.places[root].view = slice;
    out_.nestings[place(root).buffer] = {whole, offset};
    return true;
  }

  /// Has each part written into its slice of `whole`: directly if a library call can do so, and
  /// else by a Copy, which fusion joins to whatever pointwise work makes the part.
  void gather_parts(Node& concat, const Node& original, int64_t axis, const Operand& whole) {
    Shape starts(whole.view.rank());
    for (size_t i = 0; i < concat.inputs.size(); ++i) {
      Value& part = concat.inputs[i];
      const View slice = whole.view.sliced(starts, Shape(starts.size(), 1), view(part).shape);
      starts[axis] += slice.shape[axis];
      if (place(part) == Operand{whole.buffer, slice}) continue;
      const Node& maker = out_.graph.producer(out_.roots.at(part));
      if (!is_fusible(maker.op) && slice.strides == view(part).strides &&
          slice.alignment() >= 128 && claim(part)) {
        out_.nestings[place(part).buffer] = {whole.buffer, slice.offset};
      } else if (!is_read_once(original.input(i)) || !move_into(part, slice, whole.buffer)) {
        const Origin origin = is_fusible(maker.op) ? maker.origin : concat.origin;
        part = copy_to(part, {whole.buffer, slice}, "Concat needs its parts side by side", origin);
      }
    }
  }

  const Graph& old_;
  ValueMap<int> old_uses_;
  std::map<int, Enclosure> enclosures_;
  std::vector<bool> is_image_;
  std::map<int, Operand> concat_places_;  ///< by node of the old graph
  const CompileOptions& options_;
  LaidOut out_;
  ValueMap<Value> moved_;
  std::map<std::pair<Value, Axes>, Value> copies_;
  std::set<int> claimed_;
};

}  // namespace

LaidOut assign_layouts(const Graph& graph, const CompileOptions& options) {
  return LayoutAssignment(graph, options).run();
}

}  // namespace netlap
