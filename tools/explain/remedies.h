#pragma once

#include "tools/profile/step.h"

namespace netlap {

/// For `profile --try`. Makes each change that the step's findings suggest, and a few that help
/// most steps, and times it in turns with the step as it is. A change that cannot be made is
/// reported with the reason.
std::vector<TriedRemedy> try_remedies(const Arguments& arguments, const ReadyStep& step,
                                      const std::shared_ptr<Backend>& backend);

}  // namespace netlap
