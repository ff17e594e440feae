#include "graph/lower/inline_pointwise.h"

#include <algorithm>
#include <set>

#include "ops/primitives/movement.h"
#include "ops/primitives/reduce.h"
#include "ops/primitives/views.h"

namespace netlap {
namespace {

// Bounds on one formula, which keep kernels within their registers and compile time linear.
constexpr size_t kMostSteps = 48;
constexpr size_t kMostLoads = 10;

std::vector<bool> find_escapes(const LaidOut& laid) {
  std::vector<bool> escapes(laid.graph.nodes.size());
  for (const Value root : laid.graph.roots()) escapes[laid.roots.at(root).node] = true;
  for (const Node& node : laid.graph.nodes) {
    if (node.op.is_view() || is_fusible(node.op)) continue;
    for (const Value input : node.inputs) escapes[laid.roots.at(input).node] = true;
  }
  return escapes;
}

/// For each node, how many kernels would compute it if nothing more were stored; at most 4.
/// Reductions over one domain count as one, since they will share a kernel.
std::vector<int64_t> count_kernels(const Graph& graph, const std::vector<bool>& escapes) {
  std::vector<std::set<int>> kernels(graph.nodes.size());
  std::map<std::pair<Shape, Axes>, int> reductions;
  std::vector<int64_t> counts(graph.nodes.size());
  for (int i = graph.size() - 1; i >= 0; --i) {
    const Node& node = graph.nodes[i];
    std::set<int> own = std::move(kernels[i]);
    counts[i] = std::ssize(own);
    if (const auto* reduce = node.as<Reduce>()) {
      own = {
          reductions.try_emplace({graph.type(node.input(0)).shape, reduce->axes}, i).first->second};
    } else if (escapes[i]) {
      own = {i};
    }
    if (!node.op.is_view() && !is_fusible(node.op)) continue;
    for (const Value input : node.inputs) {
      for (const int kernel : own) {
        if (kernels[input.node].size() < 4) kernels[input.node].insert(kernel);
      }
    }
  }
  return counts;
}

class Inliner {
 public:
  explicit Inliner(const LaidOut& laid)
      : laid_(laid),
        graph_(laid.graph),
        out_{std::vector<std::optional<Formula>>(graph_.nodes.size()), find_escapes(laid)},
        uses_(count_uses(graph_)),
        kernels_(count_kernels(graph_, out_.escapes)),
        pending_(graph_.nodes.size()),
        readers_(graph_.nodes.size()),
        is_stored_rounding_(graph_.nodes.size()) {
    for (int i = 0; i < graph_.size(); ++i) {
      for (const Value input : graph_.nodes[i].inputs) readers_[input.node].push_back(i);
    }
  }

  Inlined run() && {
    for (int i = 0; i < graph_.size(); ++i) {
      const Node& node = graph_.nodes[i];
      if (node.op.is_view()) visit_view(i);
      if (!is_fusible(node.op)) continue;
      pending_[i] = formula_for(node);
      if (is_cheaper_stored_narrow(i)) {
        store(node.input(0));
        pending_[i] = formula_for(node);
      }
      if (out_.escapes[i] || node.as<Reduce>() || is_stored_rounding_[i] ||
          (is_cheaper_stored(i) && !stores_roundings_instead(i))) {
        store({i});
      }
    }
    return std::move(out_);
  }

 private:
  bool is_pending(Value value) const {
    return pending_[value.node] && !out_.stored[laid_.roots.at(value).node];
  }

  void store(Value value) {
    if (!is_pending(value)) return;
    const int root = laid_.roots.at(value).node;
    out_.stored[root] = std::move(pending_[root]);
  }

  Formula formula_of(Value value) const {
    if (is_pending(value)) return *pending_[value.node];
    Formula formula;
    const Operand& place = laid_.places.at(value);
    const Buffer& buffer = laid_.buffers[place.buffer];
    if (buffer.kind == Buffer::Kind::Constant && buffer.data.count() == 1) {
      formula.expression.add(Step::literal(buffer.data));
    } else {
      formula.expression.add(Load{laid_.roots.at(value), place});
    }
    return formula;
  }

  void visit_view(int index) {
    const Node& node = graph_.nodes[index];
    if (!is_pending(node.input(0))) return;
    Formula formula = formula_of(node.input(0));
    const bool repeats_work = node.as<Broadcast>() && formula.expression.computes();
    if (repeats_work || !formula.expression.look_through(node.op)) {
      store(node.input(0));
    } else {
      pending_[index] = std::move(formula);
    }
  }

  /// Padding is read as zeros, so only conversions can come between it and the load.
  Formula formula_for_pad(const Node& node) {
    const auto can_pad = [](const Expression& e) {
      return !e.computes() && e.loads.size() == 1 && e.loads[0].padding.empty();
    };
    const Value x = node.input(0);
    if (!can_pad(formula_of(x).expression)) store(x);
    Formula formula = formula_of(x);
    if (formula.expression.loads.empty()) {
      formula.expression = {};
      formula.result = formula.expression.add(Load{laid_.roots.at(x), laid_.places.at(x)});
    }
    formula.expression.loads[0].padding = Fused::of(node.op, graph_.types({x})).paddings[0];
    formula.origin = formula.origin.merged(node.origin);
    return formula;
  }

  Formula formula_for(const Node& node) {
    if (node.as<Pad>()) return formula_for_pad(node);
    Formula formula;
    Step last = Fused::of(node.op, graph_.types(node.inputs)).steps.back();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Formula operand = formula_of(node.input(i));
      last.args[i] = formula.expression.merge(operand.expression)[operand.result];
      if (operand.origin.phase() == node.origin.phase()) {
        formula.origin = formula.origin.merged(operand.origin);
      }
    }
    formula.result = node.as<Copy>() ? last.args[0] : formula.expression.add(last);
    formula.origin = formula.origin.merged(node.origin);
    return formula;
  }

  bool is_cheaper_stored(int index) const {
    const Expression& expression = pending_[index]->expression;
    if (expression.steps.size() > kMostSteps || expression.loads.size() > kMostLoads) return true;
    // These exist to be stored by the forward pass.
    const auto* op = graph_.nodes[index].as<Pointwise>();
    if (op && (op->fn == Fn::GeluSlope || op->fn == Fn::GeluTanhSlope)) return true;
    return is_random_mask_of_many(index) ||
           (is_worth_storing(index, graph_.type({index}).bytes()) &&
            !is_tested_beside_its_operand(index));
  }

  /// Whether the node is the test of a choice like PReLU's, which several kernels make again and
  /// for which they load what is tested anyway.
  bool is_tested_beside_its_operand(int index) const {
    const auto is_tested = [&](Value operand) {
      const Node& maker = graph_.producer(operand);
      const bool is_cast = maker.as<Pointwise>() && maker.as<Pointwise>()->fn == Fn::Cast;
      return !maker.as<Broadcast>() &&
             std::ranges::count(graph_.nodes[index].inputs, is_cast ? maker.input(0) : operand) > 0;
    };
    return graph_.type({index}).dtype == DType::Bool &&
           std::ranges::any_of(readers_[index], [&](int reader) {
             return kernels_[reader] > 1 && !out_.escapes[reader] &&
                    std::ranges::any_of(graph_.nodes[reader].inputs, is_tested);
           });
  }

  /// A random number takes far longer to draw again than a byte takes to load.
  bool is_random_mask_of_many(int index) const {
    const auto draws = [](const Step& step) { return step.fn == Fn::Uniform; };
    return graph_.type({index}).dtype == DType::Bool && uses_.at(Value{index}) > 1 &&
           std::ranges::any_of(pending_[index]->expression.steps, draws);
  }

  /// Whether the node is a widening cast whose readers had better load its operand.
  bool is_cheaper_stored_narrow(int index) const {
    const Node& node = graph_.nodes[index];
    const auto* op = node.as<Pointwise>();
    if (!op || op->fn != Fn::Cast || out_.escapes[index]) return false;
    const int64_t narrow = graph_.type(node.input(0)).bytes();
    return narrow < node.types[0].bytes() && is_worth_storing(index, narrow);
  }

  /// If each reader of an FP32 value soon rounds its result to 16 bits, and those results together
  /// are no larger than the value, has them stored in its place. One kernel then writes them all.
  bool stores_roundings_instead(int index) {
    constexpr int kMostStepsBetween = 3;
    const Expression& expression = pending_[index]->expression;
    const TensorType& wide = graph_.type({index});
    if (wide.dtype != DType::F32 || readers_[index].size() > 2 ||
        expression.steps.size() > kMostSteps || expression.loads.size() > kMostLoads) {
      return false;
    }
    std::vector<int> roundings;
    for (int at : readers_[index]) {
      for (int step = 0; graph_.nodes[at].types[0] == wide; ++step) {
        const bool goes_on = graph_.nodes[at].as<Pointwise>() && !out_.escapes[at] &&
                             readers_[at].size() == 1 && step < kMostStepsBetween;
        if (!goes_on) return false;
        at = readers_[at].front();
      }
      if (!graph_.nodes[at].as<Pointwise>() || !is_16_bit_float(graph_.type({at}).dtype)) {
        return false;
      }
      roundings.push_back(at);
    }
    for (const int rounding : roundings) is_stored_rounding_[rounding] = true;
    return true;
  }

  bool is_worth_storing(int index, int64_t bytes) const {
    if (uses_.at(Value{index}) < 2) return false;
    // Stored, it is computed once, written, and read back by all kernels but the first.
    // The margin keeps a few parameters for each channel from tipping the balance.
    const double loaded = static_cast<double>(pending_[index]->expression.loaded_bytes());
    const auto own = static_cast<double>(bytes);
    const auto kernels = static_cast<double>(kernels_[index]);
    return 1.1 * (loaded + own * kernels) < loaded * kernels;
  }

  const LaidOut& laid_;
  const Graph& graph_;
  Inlined out_;
  ValueMap<int> uses_;
  std::vector<int64_t> kernels_;
  std::vector<std::optional<Formula>> pending_;
  std::vector<std::vector<int>> readers_;
  std::vector<bool> is_stored_rounding_;  ///< see `stores_roundings_instead`
};

}  // namespace

Inlined inline_pointwise(const LaidOut& laid) { return Inliner(laid).run(); }

}  // namespace netlap
