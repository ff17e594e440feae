#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/options.h"
#include "graph/tune/saved_choices.h"
#include "graph/tune/tuner.h"
#include "ops/launch/backend.h"
#include "runtime/execute/plan_memory.h"

namespace netlap {

enum class PlanFor : uint8_t {
  Run,
  Trial,  ///< a candidate being timed, to which pins and saved choices do not apply
};

/// The ways to do one piece of work: the engines of a call, the candidates for a region, or two
/// launches chained or apart. `Selection::choose` adopts one of them.
class Alternatives {
 public:
  virtual ~Alternatives() = default;

  /// Adopts the one of that name. False if there is none; throws an Error if it cannot be used.
  virtual bool adopt(const std::string& name) = 0;
  /// For pins that name none of them: the one under which a later choice can meet such a pin.
  virtual std::optional<std::string> leading_to(const std::vector<std::string>& /*pins*/) {
    return std::nullopt;
  }
  /// How to time them, apart from the key. Nothing if they are not to be timed.
  virtual std::optional<Race> race() = 0;
  /// Adopts the one that is used when nothing else decides. The result needs no key.
  virtual Choice adopt_default() = 0;
  /// Their names, for a choice that the user made. Empty where listing them takes long.
  virtual std::vector<Measurement> untimed() const { return {}; }
  /// Whether a cached result may be used.
  virtual bool accepts(const Choice& /*cached*/) const { return true; }
};

/// Makes every choice of a compilation by one rule, and holds what that takes: the backend, the
/// tuner and the user's options.
class Selection {
 public:
  Selection(std::shared_ptr<Backend> backend, CompileOptions options);

  Backend& backend() const { return *backend_; }
  const CompileOptions& options() const { return options_; }
  Tuner& tuner() { return tuner_; }
  const Tuner& tuner() const { return tuner_; }

  /// Adopts one of the alternatives. The first of these that applies decides:
  ///
  /// 1. A pin on one of the origin's nodes.
  /// 2. The user's saved choices, if there are any. Work that they do not list gets the default.
  /// 3. The tuner's cache, and then a race, if `measures()` and the budget allows.
  /// 4. The default.
  ///
  /// Work with an empty `key` is not tuned, so only 1 and 4 apply. A pin or saved choice that
  /// cannot be used throws an InputError; a cached one is raced again.
  Choice choose(const std::string& key, const Origin& origin, Alternatives& alternatives,
                PlanFor purpose = PlanFor::Run);

  /// Call before each program is compiled. One that `loads_quickly` has fewer engines to choose
  /// from, and so keys of its own.
  void begin_program(bool loads_quickly = false);
  /// Call after it. Throws for a pin that was not met, or saved choices made for another program.
  void expect_requests_met() const;

  /// Whether choices are made by timing. The CPU's engines are in a fixed order of merit, and
  /// timing would make a deterministic run depend on noise.
  bool measures() const;
  /// Whether `choose` is going to time the alternatives for this key, unless one is pinned.
  bool will_race(const std::string& key);
  /// The backend's engines that the options admit.
  std::vector<Engine> engines(const Call& call) const;
  /// Why the options rule the engine out; empty if they do not.
  std::string_view objection_to(const Engine& engine) const;
  Concurrency concurrency() const;
  /// The key of a choice about `work`, under the options that bear on it.
  std::string key_for(const std::string& work) const;

 private:
  std::optional<std::string> adopt_pinned(const Origin& origin, Alternatives& alternatives);

  std::shared_ptr<Backend> backend_;
  CompileOptions options_;
  Tuner tuner_;
  SavedChoices saved_;
  std::set<size_t> met_pins_;
  bool loads_quickly_ = false;
};

/// The relative error that rounding alone explains, between two right results for a call.
double tolerance_for(DType dtype, bool tf32);

}  // namespace netlap
