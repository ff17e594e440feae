#pragma once

#include <memory>
#include <optional>

#include "tools/profile/step.h"
#include "tools/replay/agreement.h"

namespace netlap::replay {

/// What a second plan found, one that also returns each module's result.
struct Inside {
  Checks activations;
  /// That plan fuses less, and its outputs and gradients agree although the optimised plan's do
  /// not.
  bool changes_result = false;
};

struct Verdict {
  /// Of the fully optimised plan.
  Checks outputs;
  Checks gradients;
  Checks updates;
  /// Only if one of those disagrees, and the capture has activations.
  std::optional<Inside> inside;

  bool agrees() const;
  /// The first activation that disagrees, or else output, gradient or update. Null if it `agrees`.
  const Check* first_divergence() const;
};

struct Rerun {
  Verdict verdict;
  ReadyStep step;  ///< the optimised plan, on the first data set
};

Rerun rerun(const Capture& capture, const std::shared_ptr<Backend>& backend,
            const CompileOptions& options, double tolerance);

}  // namespace netlap::replay
