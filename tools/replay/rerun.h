#pragma once

#include <memory>
#include <optional>

#include "tools/profile/step.h"
#include "tools/replay/agreement.h"

namespace netlap::replay {

/// The checks of a second plan, which also returns each module's result.
struct ProbedRun {
  Checks activations;
  /// True if that plan, which fuses less and is not tuned, agrees with the framework although the
  /// optimised plan does not.
  bool changes_result = false;
};

struct Verdict {
  /// Of the fully optimised plan.
  Checks outputs;
  Checks gradients;
  Checks updates;
  /// Only if one of those disagrees, and the capture has activations.
  std::optional<ProbedRun> probed;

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
