#pragma once

#include <optional>

#include "graph/lower/lower.h"
#include "ops/primitives/fused.h"

namespace netlap {

/// A fused kernel of a plan, taken out to be rewritten.
struct FusedLaunch {
  Fused fused;
  Launch launch;

  /// Nothing if that launch is not a fused kernel.
  static std::optional<FusedLaunch> of(const Plan& plan, size_t number);

  Call call() const;
  /// Replaces that launch and its call, and brings its figures up to date.
  void put_in(Plan& plan, size_t number) const;
};

}  // namespace netlap
