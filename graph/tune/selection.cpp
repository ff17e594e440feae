#include "graph/tune/selection.h"

#include <algorithm>

#include "runtime/base/text.h"

namespace netlap {
namespace {

bool names(const Pin& pin, const Origin& origin) {
  return std::ranges::any_of(origin.sources(), [&](const Source& source) {
    return source.name == pin.node || (!source.module.empty() && source.module == pin.node);
  });
}

/// Adopts an alternative that the user asked for, so its failure is an error.
bool insist_on(const std::string& name, const Origin& origin, Alternatives& alternatives) {
  try {
    return alternatives.adopt(name);
  } catch (const Error& error) {
    fail("{} cannot use \"{}\": {}", origin.label(), name, error.what());
  }
}

bool adopt_cached(const Choice& cached, Alternatives& alternatives) {
  try {
    return alternatives.adopt(cached.winner);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Selection::Selection(std::shared_ptr<Backend> backend, CompileOptions options)
    : backend_(std::move(backend)),
      options_(std::move(options)),
      tuner_(backend_->device(), options_.tune_budget_seconds),
      saved_(options_.choices) {}

Choice Selection::choose(const std::string& key, const Origin& origin, Alternatives& alternatives,
                         PlanFor purpose) {
  const bool is_timed = !key.empty() && measures();
  std::optional<Choice> cached = is_timed ? tuner_.cached(key) : std::nullopt;
  if (cached && !alternatives.accepts(*cached)) cached.reset();
  const auto by_default = [&] {
    Choice choice = alternatives.adopt_default();
    choice.key = key;
    return choice;
  };

  if (purpose == PlanFor::Run) {
    std::optional<std::string> asked = adopt_pinned(origin, alternatives);
    if (!asked && !key.empty() && !saved_.empty()) {
      asked = saved_.find(key, origin);
      if (!asked) return by_default();
      if (!insist_on(*asked, origin, alternatives)) {
        fail("{}: the saved choice \"{}\" is not on offer here", origin.label(), *asked);
      }
    }
    // The cached times let a profile say that something faster was on offer.
    if (asked) return {key, *asked, cached ? cached->candidates : alternatives.untimed()};
  }

  if (cached && adopt_cached(*cached, alternatives)) return *cached;
  std::optional<Race> race = is_timed && tuner_.has_budget() ? alternatives.race() : std::nullopt;
  if (!race) return by_default();
  race->key = key;
  Choice choice = tuner_.run(*race);
  if (!alternatives.adopt(choice.winner)) {
    fail_device("{}: \"{}\" was timed, but is no longer on offer", origin.label(), choice.winner);
  }
  return choice;
}

std::optional<std::string> Selection::adopt_pinned(const Origin& origin,
                                                   Alternatives& alternatives) {
  std::vector<std::string> pinned;
  for (const Pin& pin : options_.pins) {
    if (names(pin, origin)) pinned.push_back(pin.candidate);
  }
  if (pinned.empty()) return std::nullopt;
  for (const std::string& name : pinned) {
    if (!insist_on(name, origin, alternatives)) continue;
    for (size_t i = 0; i < options_.pins.size(); ++i) {
      const Pin& pin = options_.pins[i];
      if (names(pin, origin) && pin.candidate == name) met_pins_.insert(i);
    }
    return name;
  }
  std::optional<std::string> leading = alternatives.leading_to(pinned);
  if (leading) alternatives.adopt(*leading);
  return leading;
}

void Selection::begin_program(bool loads_quickly) {
  loads_quickly_ = loads_quickly;
  tuner_.renew_budget();
  saved_.forget_questions();
}

void Selection::expect_requests_met() const {
  for (size_t i = 0; i < options_.pins.size(); ++i) {
    if (met_pins_.contains(i)) continue;
    fail("the pin cannot be met: no node or module \"{}\" has a candidate \"{}\"",
         options_.pins[i].node, options_.pins[i].candidate);
  }
  saved_.expect_fit();
}

bool Selection::measures() const {
  return options_.tune && !options_.deterministic && backend_->target().is_gpu;
}

bool Selection::will_race(const std::string& key) {
  return measures() && saved_.empty() && tuner_.has_budget() && !tuner_.cached(key);
}

std::vector<Engine> Selection::engines(const Call& call) const {
  std::vector<Engine> engines = backend_->engines(call);
  std::erase_if(engines, [&](const Engine& engine) { return !objection_to(engine).empty(); });
  const auto is_ready = [](const Engine& e) { return !e.plain && !e.compiles_in_each_process; };
  if (loads_quickly_ && std::ranges::any_of(engines, is_ready)) {
    std::erase_if(engines, [](const Engine& engine) { return engine.compiles_in_each_process; });
  }
  return engines;
}

std::string_view Selection::objection_to(const Engine& engine) const {
  if (engine.tensor_cores && !options_.tensor_ops) return "it uses tensor cores, which are off";
  return !engine.deterministic && options_.deterministic ? "it is not deterministic" : "";
}

Concurrency Selection::concurrency() const {
  return backend_->target().is_gpu ? Concurrency::Branches : Concurrency::Serial;
}

std::string Selection::key_for(const std::string& work) const {
  const std::string key = loads_quickly_ && measures() ? work + " quick to load" : work;
  if (options_.workspace_limit == CompileOptions().workspace_limit) return key;
  return fmt::format("{} workspace<={}", key, options_.workspace_limit);
}

double tolerance_for(DType dtype, bool tf32) {
  // Results may be rounded to 8 bits, where an error in the last bit of a sum can flip a whole
  // step.
  if (size_of(dtype) == 1) return 3e-2;
  if (!is_float(dtype)) return 0;
  switch (dtype) {
    case DType::BF16: return 1e-2;
    case DType::F16: return 1e-3;
    case DType::F32: return tf32 ? 2e-3 : 5e-5;
    case DType::F64: return 1e-10;
    default: throw Error(fmt::format("the tuner has no tolerance for {}", name_of(dtype)));
  }
}

}  // namespace netlap
