#include "graph/tune/chain_launches.h"

#include <algorithm>
#include <numeric>

#include "graph/tune/choose_engines.h"
#include "graph/tune/trial.h"
#include "ops/primitives/chained.h"
#include "ops/primitives/chained_prologue.h"
#include "ops/primitives/fused.h"
#include "ops/primitives/trial_inputs.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr const char* kApart = "apart";

/// Two launches, of which the second reads the first one's result, and the one that joins them.
struct Chain {
  size_t first = 0;  ///< launch numbers
  size_t second = 0;
  size_t link = 0;  ///< the second's input that is that result
  /// For each input of the joined launch, its place among the first's inputs and then the second's.
  std::vector<size_t> input_places;
  Call call;
  Launch launch;
};

/// The first launch moves down to the second, so nothing on the way may change what it reads.
bool can_wait_for(const std::vector<Launch>& launches, size_t first, size_t second) {
  constexpr size_t kFurthest = 32;
  const auto interferes = [&](const Launch& launch) {
    return std::ranges::any_of(launches[first].inputs, [&](const Operand& input) {
      return uses(launch.outputs, input.buffer);
    });
  };
  return second - first <= kFurthest &&
         std::ranges::none_of(std::span(launches).subspan(first + 1, second - first), interferes);
}

/// A launch and the first of the `readers` of its result, if they could run as one.
std::optional<Chain> pair_from(const Plan& plan, size_t first, const std::vector<size_t>& readers) {
  const std::vector<Launch>& launches = plan.program.launches;
  const Operand& result = launches[first].outputs[0];
  const Buffer& buffer = plan.program.buffers[result.buffer];
  const size_t second = readers.front();
  const Traits traits = plan.calls[second].op.traits();
  if (buffer.kind != Buffer::Kind::Temporary || buffer.bytes != result.view.type().bytes() ||
      traits.has_side_effects || traits.aliased_input || std::ranges::count(readers, second) > 1 ||
      !can_wait_for(launches, first, second)) {
    return std::nullopt;
  }
  const std::vector<Operand>& inputs = launches[second].inputs;
  const auto link = std::ranges::find(inputs, result.buffer, &Operand::buffer) - inputs.begin();
  return Chain{first, second, static_cast<size_t>(link), {}, plan.calls[second], launches[second]};
}

/// Gives the chain its call, the inputs at its `input_places`, and the product's description.
void join_launches(const Plan& plan, const Call& call, size_t product, Chain& chain) {
  const std::vector<Launch>& launches = plan.program.launches;
  std::vector<Operand> inputs = launches[chain.first].inputs;
  std::ranges::copy(launches[chain.second].inputs, std::back_inserter(inputs));
  chain.call = call;
  chain.launch.kernel = nullptr;
  chain.launch.inputs.clear();
  for (const size_t place : chain.input_places) chain.launch.inputs.push_back(inputs[place]);
  LaunchInfo& info = chain.launch.info = launches[product].info;
  const Origin& other = launches[chain.first + chain.second - product].info.origin;
  info.origin = info.origin.merged(other).in_phase(info.origin.phase());
  info.bytes = call.bytes();
}

void append_detail(LaunchInfo& info, const std::string& text) {
  info.detail += (info.detail.empty() ? "" : " ") + text;
}

std::optional<Chain> chain_with_tail(const Plan& plan, size_t product,
                                     const std::vector<size_t>& readers) {
  if (!plan.calls[product].op.traits().chainable) return std::nullopt;
  std::optional<Chain> chain = pair_from(plan, product, readers);
  if (!chain) return std::nullopt;
  const Launch& tail = plan.program.launches[chain->second];
  Chained op{plan.calls[product], plan.calls[chain->second], chain->link};
  const auto* fused = plan.calls[chain->second].op.as<Fused>();
  const auto is_dense = [](const View& view) { return view.is_dense(); };
  if (!fused && !std::ranges::all_of(op.tail.outputs, is_dense)) return std::nullopt;
  if (readers.size() > 1 && !fused) {
    op.keeps_product = true;
    chain->launch.outputs.push_back(plan.program.launches[product].outputs[0]);
  } else if (readers.size() > 1) {
    Fused storing = *fused;
    const auto load = std::ranges::find(storing.steps, static_cast<int>(op.link), &Step::operand);
    storing.results.push_back(static_cast<int>(load - storing.steps.begin()));
    op.tail.op = storing;
    op.tail.outputs.push_back(tail.inputs[op.link].view);
    chain->launch.outputs.push_back(tail.inputs[op.link]);
  }
  for (size_t i = 0; i < op.product.inputs.size() + op.tail.inputs.size(); ++i) {
    if (i != op.product.inputs.size() + op.link) chain->input_places.push_back(i);
  }
  join_launches(plan, op.call(), product, *chain);
  LaunchInfo& info = chain->launch.info;
  append_detail(info, fmt::format("then {}{}", fused ? "" : tail.info.op + " ", tail.info.detail));
  if (op.tail.op.traits().uses_tensor_cores) info.flops += tail.info.flops;
  return chain;
}

std::optional<Chain> chain_with_prologue(const Plan& plan, size_t prologue,
                                         const std::vector<size_t>& readers) {
  const Call& work = plan.calls[prologue];
  const auto* fused = work.op.as<Fused>();
  if (!fused || !fused->axes.empty() || work.inputs.empty() || work.outputs.size() > 1 ||
      readers.size() > 1 || !plan.calls[readers[0]].op.traits().uses_tensor_cores) {
    return std::nullopt;
  }
  std::optional<Chain> chain = pair_from(plan, prologue, readers);
  if (!chain || chain->link != 0) return std::nullopt;
  const ChainedPrologue op{work, plan.calls[chain->second]};
  std::vector<size_t>& places = chain->input_places;
  places.resize(op.place_of(work.inputs.size()));
  std::iota(places.begin(), places.end(), work.inputs.size());
  for (size_t i = 0; i < work.inputs.size(); ++i) places[op.place_of(i)] = i;
  join_launches(plan, op.call(), chain->second, *chain);
  const std::string& detail = plan.program.launches[prologue].info.detail;
  append_detail(chain->launch.info, "after " + (detail.empty() ? "a copy" : detail));
  return chain;
}

using ChainFrom = decltype(&chain_with_tail);

std::vector<Chain> find_chains(const Plan& plan, const Selection& selection, ChainFrom chain_from) {
  const std::vector<Launch>& launches = plan.program.launches;
  std::vector<std::vector<size_t>> readers(plan.program.buffers.size());
  for (size_t i = 0; i < launches.size(); ++i) {
    for (const Operand& input : launches[i].inputs) readers[input.buffer].push_back(i);
  }
  std::vector<Chain> chains;
  // From the end, so that of two products before one tail the nearer comes first.
  for (size_t i = launches.size(); i-- > 0;) {
    if (launches[i].outputs.empty()) continue;
    const std::vector<size_t>& users = readers[launches[i].outputs[0].buffer];
    std::optional<Chain> chain = users.empty() ? std::nullopt : chain_from(plan, i, users);
    if (chain && !selection.engines(chain->call).empty()) chains.push_back(std::move(*chain));
  }
  return chains;
}

/// The two launches alone, with the ports that a trial of the chained call has.
Plan plan_apart(const Plan& plan, const Chain& chain) {
  Plan apart{{}, {plan.calls[chain.first], plan.calls[chain.second]}};
  Program& program = apart.program;
  Launch first = plan.program.launches[chain.first];
  Launch second = plan.program.launches[chain.second];
  for (const size_t place : chain.input_places) {
    const size_t count = first.inputs.size();
    Operand& input = place < count ? first.inputs[place] : second.inputs[place - count];
    input = add_port(program, input.view, Buffer::Kind::Input);
  }
  for (Operand& output : second.outputs)
    output = add_port(program, output.view, Buffer::Kind::Output);
  second.inputs[chain.link].buffer = first.outputs[0].buffer =
      static_cast<int>(program.buffers.size());
  if (chain.launch.outputs.size() > second.outputs.size()) {
    add_port(program, chain.launch.outputs.back().view, Buffer::Kind::Output);
  } else {
    program.buffers.push_back({.bytes = first.outputs[0].view.type().bytes()});
  }
  // A launch that is itself a chain keeps its kernel.
  program.launches = {first, second};
  return apart;
}

/// The engines that run a chain as one launch, and kApart, which leaves its two launches alone.
class ChainedOrApart final : public Alternatives {
 public:
  ChainedOrApart(const Plan& plan, Chain& chain, Selection& selection)
      : plan_(plan),
        chain_(chain),
        selection_(selection),
        engines_(selection.engines(chain.call)) {}

  bool adopt(const std::string& name) override {
    const auto engine = std::ranges::find(engines_, name, &Engine::name);
    if (engine != engines_.end()) install(*engine, selection_.options(), chain_.launch);
    return name == kApart || engine != engines_.end();
  }

  /// Any other pin is meant for one of the two launches.
  std::optional<std::string> leading_to(const std::vector<std::string>& /*pins*/) override {
    return kApart;
  }

  std::optional<Race> race() override {
    const LaunchInfo& info = chain_.launch.info;
    const auto apart = [this] {
      return choose_engines(plan_apart(plan_, chain_), selection_, PlanFor::Trial);
    };
    const char* other = chain_.call.op.as<Chained>() ? "follows" : "precedes";
    Race race{.label = fmt::format("{} {} with what {}", info.op, info.origin.layer(), other),
              .contenders = {{kApart, apart}},
              .tolerance = 2 * tolerance_for(chain_.call.multiplied_type(), false),
              .input_ranges = TrialInputs::of(chain_.call).ranges};
    for (const Engine& engine : engines_) {
      race.contenders.push_back(
          {engine.name, [&] { return trial_of(chain_.call, engine, selection_.options()); }});
    }
    return race;
  }

  Choice adopt_default() override { return {.winner = kApart}; }

 private:
  const Plan& plan_;
  Chain& chain_;
  Selection& selection_;
  std::vector<Engine> engines_;
};

/// The choices that led to either launch, but for the one that the chain's own replaces.
std::vector<Choice> merged_choices(const Launch& first, const Launch& second) {
  std::vector<Choice> choices = first.info.absorbed_choices;
  std::ranges::copy(second.info.absorbed_choices, std::back_inserter(choices));
  choices.insert(choices.end(), {second.info.region_choice, second.info.engine_choice});
  return choices;
}

/// Each launch joins at most one chain. False if none did.
bool chain_pairs(Plan& plan, Selection& selection, ChainFrom chain_from) {
  std::vector<Chain> chains = find_chains(plan, selection, chain_from);
  const auto will_race = [&](const Call& call) {
    return selection.will_race(selection.key_for(to_string(call)));
  };
  std::vector<Call> untried;
  for (const Chain& chain : chains) {
    const bool may_be_saved = !selection.options().choices.empty();
    if (!may_be_saved && !will_race(chain.call)) continue;
    for (const Call& apart : {plan.calls[chain.first], plan.calls[chain.second]}) {
      if (!apart.op.traits().tuned || will_race(apart)) untried.push_back(apart);
    }
    untried.push_back(chain.call);
  }
  selection.backend().anticipate(untried);

  std::vector<Launch>& launches = plan.program.launches;
  std::vector<bool> is_absorbed(launches.size());
  std::vector<bool> is_taken(launches.size());
  for (Chain& chain : chains) {
    if (is_taken[chain.first] || is_taken[chain.second]) continue;
    Choice& choice = chain.launch.info.engine_choice;
    ChainedOrApart alternatives(plan, chain, selection);
    choice = selection.choose(selection.key_for(to_string(chain.call)), chain.launch.info.origin,
                              alternatives);
    if (choice.winner == kApart) {
      launches[chain.second].info.absorbed_choices.push_back(choice);
      continue;
    }
    chain.launch.info.absorbed_choices =
        merged_choices(launches[chain.first], launches[chain.second]);
    is_absorbed[chain.first] = is_taken[chain.first] = is_taken[chain.second] = true;
    plan.calls[chain.second] = std::move(chain.call);
    launches[chain.second] = std::move(chain.launch);
  }
  plan.erase(is_absorbed);
  return launches.size() < is_absorbed.size();
}

}  // namespace

void chain_launches(Plan& plan, Selection& selection) {
  // No kernel takes more than three products.
  if (chain_pairs(plan, selection, chain_with_tail)) chain_pairs(plan, selection, chain_with_tail);
  chain_pairs(plan, selection, chain_with_prologue);
}

}  // namespace netlap
