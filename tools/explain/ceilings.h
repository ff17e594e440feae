#pragma once

#include "runtime/execute/device.h"

namespace netlap {

/// Keeps the peak rates in `device` for later runs on this device with as many CPU threads.
void store_ceilings(const DeviceInfo& device);

/// `device`, with the peak rates that `netlap doctor` measured on it if there are any.
DeviceInfo with_measured_ceilings(DeviceInfo device);

}  // namespace netlap
