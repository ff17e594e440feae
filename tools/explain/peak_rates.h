#pragma once

#include "runtime/execute/device.h"

namespace netlap {

/// Stores the peak rates of `device` in the disk cache. A CPU's are kept per thread count.
void store_peak_rates(const DeviceInfo& device);

/// `device`, with the peak rates that `netlap doctor` measured on it if there are any.
DeviceInfo with_measured_peak_rates(DeviceInfo device);

}  // namespace netlap
