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

/// How an operand reaches a region: the views and casts that come with it, from a source in memory.
struct Arrival {
  Value source;
  std::vector<Op> path;  ///< from the source on
  bool is_channels_last = false;
};

/// A model's input is followed to its declared form, since a candidate's copy can then absorb the
/// conversion. Anything else is taken to lie as the op wants it.
Arrival arrival_of(const Builder& b, const Node& node, Value operand) {
  if (b.is_constant(operand)) return {operand};
  Arrival arrival{operand};
  const auto is_passage = [](const Node& step) {
    return step.op.is_view() || (step.as<Pointwise>() && step.as<Pointwise>()->fn == Fn::Cast);
  };
  for (; is_passage(b.producer(arrival.source));
       arrival.source = b.producer(arrival.source).input(0)) {
    arrival.path.insert(arrival.path.begin(), b.producer(arrival.source).op);
  }
  if (b.producer(arrival.source).as<Input>()) return arrival;
  if (!node.as<MatMul>()) return {operand, {}, true};
  const Node& last = b.producer(operand);
  return last.as<Transpose>() ? Arrival{last.input(0), {last.op}} : Arrival{operand};
}

class Region {
 public:
  Region(Rewriter& b, const Node& node, std::vector<Candidate> candidates, Selection& selection,
         bool allows_tf32)
      : b_(b),
        node_(node),
        candidates_(std::move(candidates)),
        selection_(selection),
        allows_tf32_(allows_tf32) {
    candidates_.insert(
        candidates_.begin(),
        {kDirect, [op = node.op](Builder& to, const Values& in) { return to.emit(op, in); }});
    for (const Value input : node.inputs) arrivals_.push_back(arrival_of(b, node, input));
  }

  Value replace() {
    const auto decision = std::make_shared<Decision>(Decision{choose()});
    const std::string& winner = decision->choice.winner;
    const auto candidate = std::ranges::find(candidates_, winner, &Candidate::name);
    if (candidate == candidates_.end()) {
      fail("{}: the saved choice \"{}\" is not on offer here", node_.origin.label(), winner);
    }
    b_.set_origin(node_.origin.decided(decision));
    const int first = b_.graph().size();
    const Value result = candidate->build(b_, node_.inputs);
    double flops = 0;
    for (int i = first; i < b_.graph().size(); ++i) flops += flops_of(b_.graph().nodes[i]);
    if (flops > 0) decision->useful_share = flops_of(node_) / flops;
    return result;
  }

 private:
  double flops_of(const Node& node) const {
    return node.op.flops(b_.graph().types(node.inputs), node.types);
  }

  std::string key() const {
    const auto show = [&](const Arrival& arrival) {
      std::string text = b_.is_constant(arrival.source) ? "constant " : "";
      text +=
          to_string(b_.type(arrival.source)) + (arrival.is_channels_last ? " channels-last" : "");
      for (const Op& op : arrival.path) text += " " + to_string(op);
      return text;
    };
    const CompileOptions& options = selection_.options();
    return selection_.key_for(
        fmt::format("region {}: {} [{}]{}{}", to_string(node_.op), join(arrivals_, ", ", show),
                    join(candidates_, " ", [](const Candidate& c) { return c.name; }),
                    allows_tf32_ ? " tf32" : "", options.tensor_ops ? "" : " no tensor cores"));
  }

  Plan plan_of(const Candidate& candidate) const {
    Builder b;
    b.set_origin(node_.origin);
    Values operands;
    for (const auto& [source, path, is_channels_last] : arrivals_) {
      TensorType type = b_.type(source);
      if (is_channels_last) type.shape = permuted(type.shape, channels_last(type.rank()));
      Value value = b_.is_constant(source) ? copy_of_constant(b, source)
                                           : b.input(std::to_string(operands.size()), type);
      if (is_channels_last) value = from_channels_last(b, value);
      for (const Op& op : path) value = b.emit(op, {value});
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

  /// The candidate that a pin names, or else the first that has a launch for a pinned engine.
  std::optional<std::string> pinned() const {
    const std::vector<std::string> names = selection_.pinned(node_.origin);
    for (const std::string& name : names) {
      if (std::ranges::find(candidates_, name, &Candidate::name) == candidates_.end()) continue;
      selection_.mark_met(node_.origin, name);
      return name;
    }
    for (const std::string& name : names) {
      for (const Candidate& candidate : candidates_) {
        for (const Call& call : plan_of(candidate).calls) {
          if (selection_.backend().find_engine(call, name)) return candidate.name;
        }
      }
    }
    return std::nullopt;
  }

  Choice race(const std::string& key) const {
    Race race{.key = key,
              .label = fmt::format("{} {}", node_.op.name(), node_.origin.layer()),
              // Both sides of this comparison have a rounding error of their own.
              .tolerance = 2 * tolerance_for(b_.dtype(node_.input(0)), allows_tf32_)};
    for (const Candidate& candidate : candidates_) {
      race.contenders.push_back(
          {candidate.name,
           [&] { return choose_engines(plan_of(candidate), selection_, PlanFor::Trial); }});
    }
    return selection_.tuner().run(race);
  }

  Choice choose() const {
    Choice untimed{key(), kDirect};
    for (const Candidate& candidate : candidates_) untimed.candidates.push_back({candidate.name});
    const CompileOptions& options = selection_.options();
    // The options that force a layout are there to show the direct call under it.
    const bool measures = selection_.measures() && options.layout != ConvLayout::Nchw &&
                          options.contiguity != Contiguity::Strided;
    const std::optional<Choice> known =
        measures ? selection_.tuner().recall(untimed.key) : std::nullopt;
    std::optional<std::string> asked = pinned();
    if (!asked) asked = selection_.saved(untimed.key, node_.origin);
    if (asked) return {untimed.key, *asked, known.value_or(untimed).candidates};
    if (known) return *known;
    return measures && selection_.tuner().has_budget() ? race(untimed.key) : untimed;
  }

  Rewriter& b_;
  const Node& node_;
  std::vector<Candidate> candidates_;
  Selection& selection_;
  bool allows_tf32_;
  std::vector<Arrival> arrivals_;
};

}  // namespace

void choose_candidates(Graph& graph, Selection& selection) {
  if (selection.backend().device().info().kind == DeviceKind::Cpu) return;
  const Tf32Policy tf32(selection.options());
  rewrite(graph, [&](Rewriter& b, const Node& node) -> std::optional<Values> {
    std::vector<Candidate> candidates = candidates_for(node.op, b.graph().types(node.inputs));
    if (candidates.empty()) return std::nullopt;
    return Values{
        Region(b, node, std::move(candidates), selection, tf32.allows(node.origin)).replace()};
  });
}

}  // namespace netlap
