#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/options.h"
#include "graph/tune/tuner.h"
#include "ops/launch/backend.h"
#include "runtime/execute/origin.h"
#include "runtime/execute/plan_memory.h"

namespace netlap {

/// What choosing engines and choosing candidates share: the backend, the tuner, and the user's say.
class Selection {
 public:
  Selection(std::shared_ptr<Backend> backend, CompileOptions options);

  Backend& backend() const { return *backend_; }
  const CompileOptions& options() const { return options_; }
  Tuner& tuner() { return tuner_; }
  const Tuner& tuner() const { return tuner_; }

  /// Whether choices are made by timing. The CPU's engines are in a fixed order of merit, and
  /// timing would make a deterministic run depend on noise.
  bool measures() const;

  /// The backend's engines that the options admit.
  std::vector<Engine> engines(const Call& call) const;

  /// Why the options rule the engine out; empty if they do not.
  std::string_view objection_to(const Engine& engine) const;

  Concurrency concurrency() const;

  /// The key of a choice about `work`, under the options that bear on it.
  std::string key_for(const std::string& work) const;

  /// The candidates pinned for any of the origin's nodes.
  std::vector<std::string> pinned(const Origin& origin) const;
  void mark_met(const Origin& origin, const std::string& candidate);
  /// Throws for the first pin that was never met.
  void expect_pins_met() const;

  /// The winner that the user's saved choices name. Throws if there are some, but not this one.
  std::optional<std::string> saved(const std::string& key, const Origin& origin) const;

 private:
  std::shared_ptr<Backend> backend_;
  CompileOptions options_;
  Tuner tuner_;
  std::set<size_t> met_;
};

/// The relative error that rounding alone explains, between two right results for a call.
double tolerance_for(DType dtype, bool tf32);

}  // namespace netlap
