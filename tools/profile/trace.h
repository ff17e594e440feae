#pragma once

#include "tools/profile/record.h"

namespace netlap {

/// One step in the trace event format that Perfetto and chrome://tracing open. Kernels that run
/// side by side get tracks of their own.
Json chrome_trace(const ProfileRecord& record);

}  // namespace netlap
