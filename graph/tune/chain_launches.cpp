#include "graph/tune/chain_launches.h"

#include <algorithm>

#include "graph/tune/choose_engines.h"
#include "graph/tune/trial.h"
#include "ops/primitives/chained.h"
#include "ops/primitives/fused.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr const char* kApart = "apart";

struct Chain {
  size_t product = 0;  ///< launch numbers
  size_t tail = 0;
  Call call;
  Launch launch;
};

/// The product moves down to its tail, so nothing on the way may change what it reads.
bool can_wait_for(const std::vector<Launch>& launches, size_t product, size_t tail) {
  constexpr size_t kFurthest = 32;
  const auto interferes = [&](const Launch& launch) {
    return std::ranges::any_of(launches[product].inputs, [&](const Operand& input) {
      return uses(launch.outputs, input.buffer);
    });
  };
  return tail - product <= kFurthest &&
         std::ranges::none_of(std::span(launches).subspan(product + 1, tail - product), interferes);
}

std::optional<Chain> chain_from(const Plan& plan, size_t product,
                                const std::vector<size_t>& readers) {
  const std::vector<Launch>& launches = plan.program.launches;
  const Operand& result = launches[product].outputs[0];
  const Buffer& buffer = plan.program.buffers[result.buffer];
  const size_t tail = readers.front();
  const auto* fused = plan.calls[tail].op.as<Fused>();
  const Traits second_traits = plan.calls[tail].op.traits();
  const auto is_dense = [](const View& view) { return view.is_dense(); };
  if (buffer.kind != Buffer::Kind::Temporary || buffer.bytes != result.view.type().bytes() ||
      second_traits.has_side_effects || second_traits.aliased_input ||
      std::ranges::count(readers, tail) > 1 || !can_wait_for(launches, product, tail) ||
      !std::ranges::all_of(plan.calls[tail].outputs, is_dense)) {
    return std::nullopt;
  }
  const Launch& second = launches[tail];
  const auto link = std::ranges::find(second.inputs, result.buffer, &Operand::buffer);
  Chained op{plan.calls[product], plan.calls[tail],
             static_cast<size_t>(link - second.inputs.begin())};
  Launch both = launches[product];
  both.outputs = second.outputs;
  std::ranges::copy_if(second.inputs, std::back_inserter(both.inputs),
                       [&](const Operand& input) { return input.buffer != result.buffer; });
  if (readers.size() > 1 && !fused) {
    op.keeps_product = true;
    both.outputs.push_back(result);
  } else if (readers.size() > 1) {
    Fused storing = *fused;
    const auto load = std::ranges::find(storing.steps, static_cast<int>(op.link), &Step::operand);
    storing.results.push_back(static_cast<int>(load - storing.steps.begin()));
    op.tail.op = storing;
    op.tail.outputs.push_back(link->view);
    both.outputs.push_back(*link);
  }
  const Call call = op.call();
  LaunchInfo& info = both.info;
  info.detail += fmt::format("{}then {}{}", info.detail.empty() ? "" : " ",
                             fused ? "" : second.info.op + " ", second.info.detail);
  info.origin = info.origin.merged(second.info.origin).in_phase(info.origin.phase());
  info.bytes = call.bytes();
  if (op.tail.op.traits().uses_tensor_cores) info.flops += second.info.flops;
  return Chain{product, tail, call, std::move(both)};
}

std::vector<Chain> find_chains(const Plan& plan, const Selection& selection) {
  const std::vector<Launch>& launches = plan.program.launches;
  std::vector<std::vector<size_t>> readers(plan.program.buffers.size());
  for (size_t i = 0; i < launches.size(); ++i) {
    for (const Operand& input : launches[i].inputs) readers[input.buffer].push_back(i);
  }
  std::vector<Chain> chains;
  // From the end, so that of two products before one tail the nearer comes first.
  for (size_t i = launches.size(); i-- > 0;) {
    if (!plan.calls[i].op.traits().chainable) continue;
    const std::vector<size_t>& users = readers[launches[i].outputs[0].buffer];
    std::optional<Chain> chain = users.empty() ? std::nullopt : chain_from(plan, i, users);
    if (chain && !selection.engines(chain->call).empty()) chains.push_back(std::move(*chain));
  }
  return chains;
}

/// The two launches alone, with the ports that a trial of the chained call has.
Plan plan_apart(const Plan& plan, const Chain& chain) {
  Plan apart{{}, {plan.calls[chain.product], plan.calls[chain.tail]}};
  Program& program = apart.program;
  Launch product = plan.program.launches[chain.product];
  Launch tail = plan.program.launches[chain.tail];
  Operand& link = tail.inputs[chain.call.op.as<Chained>()->link];
  for (Launch* launch : {&product, &tail}) {
    for (Operand& input : launch->inputs) {
      if (&input != &link) input = add_port(program, input.view, Buffer::Kind::Input);
    }
  }
  for (Operand& output : tail.outputs)
    output = add_port(program, output.view, Buffer::Kind::Output);
  link.buffer = product.outputs[0].buffer = static_cast<int>(program.buffers.size());
  if (chain.launch.outputs.size() > tail.outputs.size()) {
    add_port(program, chain.launch.outputs.back().view, Buffer::Kind::Output);
  } else {
    program.buffers.push_back({.bytes = product.outputs[0].view.type().bytes()});
  }
  // A tail that is itself a chain keeps its kernel.
  program.launches = {product, tail};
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
    Race race{.label = fmt::format("{} {} with what follows", info.op, info.origin.layer()),
              .contenders = {{kApart, apart}},
              .tolerance = 2 * tolerance_for(chain_.call.multiplied_type(), false)};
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

/// The choices that led to either launch, apart from the product's own, which its chain replaces.
std::vector<Choice> merged_choices(const Launch& product, const Launch& tail) {
  std::vector<Choice> choices = product.info.absorbed_choices;
  std::ranges::copy(tail.info.absorbed_choices, std::back_inserter(choices));
  choices.insert(choices.end(), {tail.info.region_choice, tail.info.engine_choice});
  return choices;
}

/// Each launch joins at most one chain. False if none did.
bool chain_pairs(Plan& plan, Selection& selection) {
  std::vector<Chain> chains = find_chains(plan, selection);
  std::vector<Call> untried;
  for (const Chain& chain : chains) {
    const bool may_be_saved = !selection.options().choices.empty();
    if (!may_be_saved && !selection.will_race(selection.key_for(to_string(chain.call)))) continue;
    untried.insert(untried.end(), {chain.call, plan.calls[chain.tail]});
  }
  selection.backend().anticipate(untried);

  std::vector<Launch>& launches = plan.program.launches;
  std::vector<bool> is_absorbed(launches.size());
  std::vector<bool> is_taken(launches.size());
  for (Chain& chain : chains) {
    if (is_taken[chain.product] || is_taken[chain.tail]) continue;
    Choice& choice = chain.launch.info.engine_choice;
    ChainedOrApart alternatives(plan, chain, selection);
    choice = selection.choose(selection.key_for(to_string(chain.call)), chain.launch.info.origin,
                              alternatives);
    if (choice.winner == kApart) {
      launches[chain.tail].info.absorbed_choices.push_back(choice);
      continue;
    }
    chain.launch.info.absorbed_choices =
        merged_choices(launches[chain.product], launches[chain.tail]);
    is_absorbed[chain.product] = is_taken[chain.product] = is_taken[chain.tail] = true;
    plan.calls[chain.tail] = std::move(chain.call);
    launches[chain.tail] = std::move(chain.launch);
  }
  plan.erase(is_absorbed);
  return launches.size() < is_absorbed.size();
}

}  // namespace

void chain_launches(Plan& plan, Selection& selection) {
  // No kernel takes more than three products.
  if (chain_pairs(plan, selection)) chain_pairs(plan, selection);
}

}  // namespace netlap
