#include "graph/tune/choose_candidates.h"

#include <algorithm>

#include "graph/candidates/candidate.h"
#include "graph/ir/leaves.h"
#include "graph/ir/rewrite.h"
#include "graph/passes/apply_precision.h"
#include "graph/tune/choose_engines.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/views.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr const char* kDirect = "direct";

/// How an operand reaches a region: a source in memory, and the views and casts applied to it.
struct OperandPath {
  Value source;
  std::vector<Op> ops;  ///< from the source on
  bool is_channels_last = false;
};

/// A model's input is followed to its declared form, since a candidate's copy can then absorb the
/// conversion. Anything else is taken to lie as the op wants it.
OperandPath path_of(const Builder& b, const Node& node, Value operand) {
  if (b.is_constant(operand)) return {operand};
  OperandPath path{operand};
  const auto is_view_or_cast = [](const Node& step) {
    return step.op.is_view() || (step.as<Pointwise>() && step.as<Pointwise>()->fn == Fn::Cast);
  };
  for (; is_view_or_cast(b.producer(path.source)); path.source = b.producer(path.source).input(0)) {
    path.ops.insert(path.ops.begin(), b.producer(path.source).op);
  }
  if (b.producer(path.source).as<Input>()) return path;
  if (is_convolution(node.op)) return {operand, {}, true};
  const Node& last = b.producer(operand);
  return last.as<Transpose>() ? OperandPath{last.input(0), {last.op}} : OperandPath{operand};
}

/// The candidates for one node.
class Region final : public Alternatives {
 public:
  Region(Builder& b, const Node& node, std::vector<Candidate> candidates, Selection& selection,
         bool allows_tf32)
      : b_(b),
        node_(node),
        candidates_(std::move(candidates)),
        selection_(selection),
        allows_tf32_(allows_tf32) {
    candidates_.insert(
        candidates_.begin(),
        {kDirect, [op = node.op](Builder& to, const Values& in) { return to.emit(op, in); }});
    for (const Value input : node.inputs) operands_.push_back(path_of(b, node, input));
  }

  Value replace() {
    const auto decision =
        std::make_shared<Decision>(Decision{selection_.choose(key(), node_.origin, *this)});
    b_.set_origin(node_.origin.decided(decision));
    const int first = b_.graph().size();
    const Value result = adopted_->build(b_, node_.inputs);
    double flops = 0;
    for (int i = first; i < b_.graph().size(); ++i) flops += flops_of(b_.graph().nodes[i]);
    if (flops > 0) decision->useful_share = flops_of(node_) / flops;
    return result;
  }

  /// The calls that timing the candidates will need kernels for. None if that is not going to
  /// happen.
  std::vector<Call> calls_to_time(std::set<std::string>& keys_seen) const {
    std::vector<Call> calls;
    const std::string work = key();
    if (is_layout_forced() || !keys_seen.insert(work).second || !selection_.will_race(work)) {
      return calls;
    }
    for (const Candidate& candidate : candidates_) {
      try {
        std::ranges::copy(plan_of(candidate).calls, std::back_inserter(calls));
      } catch (const Error&) {
        continue;  // the race rejects it
      }
    }
    return calls;
  }

  bool adopt(const std::string& name) override {
    const auto found = std::ranges::find(candidates_, name, &Candidate::name);
    if (found != candidates_.end()) adopted_ = &*found;
    return found != candidates_.end();
  }

  /// The first candidate that has a launch for a pinned engine.
  std::optional<std::string> leading_to(const std::vector<std::string>& pins) override {
    for (const std::string& name : pins) {
      for (const Candidate& candidate : candidates_) {
        for (const Call& call : plan_of(candidate).calls) {
          if (selection_.backend().find_engine(call, name)) return candidate.name;
        }
      }
    }
    return std::nullopt;
  }

  std::optional<Race> race() override {
    if (is_layout_forced()) return std::nullopt;
    Race race{.label = fmt::format("{} {}", node_.op.name(), node_.origin.layer()),
              // Both sides of this comparison have a rounding error of their own.
              .tolerance = 2 * tolerance_for(b_.dtype(node_.input(0)), allows_tf32_)};
    for (const Candidate& candidate : candidates_) {
      race.contenders.push_back(
          {candidate.name,
           [&] { return choose_engines(plan_of(candidate), selection_, PlanFor::Trial); }});
    }
    return race;
  }

  Choice adopt_default() override {
    adopt(kDirect);
    return {.winner = kDirect, .candidates = untimed()};
  }

  std::vector<Measurement> untimed() const override {
    std::vector<Measurement> names;
    for (const Candidate& candidate : candidates_) names.push_back({candidate.name});
    return names;
  }

  bool accepts(const Choice& /*cached*/) const override { return !is_layout_forced(); }

 private:
  double flops_of(const Node& node) const {
    return node.op.flops(b_.graph().types(node.inputs), node.types);
  }

  std::string key() const {
    const auto show = [&](const OperandPath& path) {
      std::string text = b_.is_constant(path.source) ? "constant " : "";
      text += to_string(b_.type(path.source)) + (path.is_channels_last ? " channels-last" : "");
      for (const Op& op : path.ops) text += " " + to_string(op);
      return text;
    };
    const CompileOptions& options = selection_.options();
    return selection_.key_for(
        fmt::format("region {}: {} [{}]{}{}", to_string(node_.op), join(operands_, ", ", show),
                    join(candidates_, " ", [](const Candidate& c) { return c.name; }),
                    allows_tf32_ ? " tf32" : "", options.tensor_ops ? "" : " no tensor cores"));
  }

  Plan plan_of(const Candidate& candidate) const {
    Builder b;
    b.set_origin(node_.origin);
    Values operands;
    for (const auto& [source, ops, is_channels_last] : operands_) {
      TensorType type = b_.type(source);
      if (is_channels_last) type.shape = permuted(type.shape, channels_last(type.rank()));
      Value value = b_.is_constant(source) ? copy_of_constant(b, source)
                                           : b.input(std::to_string(operands.size()), type);
      if (is_channels_last) value = from_channels_last(b, value);
      for (const Op& op : ops) value = b.emit(op, {value});
      operands.push_back(value);
    }
    const Value result = candidate.build(b, operands);
    b.output("", node_.as<MatMul>() ? result : to_channels_last(b, result));
    return lower(std::move(b).finish(), selection_.options());
  }

  /// With its views, so that it has the strides that it has in the model.
  Value copy_of_constant(Builder& b, Value value) const {
    const Node& node = b_.producer(value);
    return b.emit(node.op,
                  node.inputs.empty() ? Values() : Values{copy_of_constant(b, node.input(0))});
  }

  /// The options that force a layout are there to show the direct call under it.
  bool is_layout_forced() const {
    const CompileOptions& options = selection_.options();
    return options.layout == ConvLayout::Nchw || options.contiguity == Contiguity::Strided;
  }

  Builder& b_;
  const Node& node_;
  std::vector<Candidate> candidates_;
  Selection& selection_;
  bool allows_tf32_;
  std::vector<OperandPath> operands_;
  const Candidate* adopted_ = nullptr;
};

/// The races would otherwise compile their kernels one at a time.
void compile_side_by_side(const Graph& graph, Selection& selection, const Tf32Policy& tf32) {
  Builder b(graph);
  std::set<std::string> keys_seen;
  std::vector<Call> calls;
  for (const Node& node : graph.nodes) {
    std::vector<Candidate> candidates = candidates_for(node.op, graph.types(node.inputs));
    if (candidates.empty()) continue;
    const Region region(b, node, std::move(candidates), selection, tf32.allows(node.origin));
    std::ranges::copy(region.calls_to_time(keys_seen), std::back_inserter(calls));
  }
  selection.backend().anticipate(calls);
}

}  // namespace

void choose_candidates(Graph& graph, Selection& selection) {
  if (!selection.backend().target().is_gpu) return;
  const Tf32Policy tf32(selection.options());
  if (selection.measures()) compile_side_by_side(graph, selection, tf32);
  rewrite(graph, [&](Rewriter& b, const Node& node) -> std::optional<Values> {
    std::vector<Candidate> candidates = candidates_for(node.op, b.graph().types(node.inputs));
    if (candidates.empty()) return std::nullopt;
    return Values{
        Region(b, node, std::move(candidates), selection, tf32.allows(node.origin)).replace()};
  });
}

}  // namespace netlap
