#pragma once

#include "tools/profile/step.h"

namespace netlap {

/// Generates --decode tokens greedily with the export that the first operand names, and times that.
/// The step is the one that gave the last token, and has been timed too.
ReadyStep time_decoding(const Arguments& arguments, const std::shared_ptr<Backend>& backend,
                        const TimingOptions& timing);

}  // namespace netlap
