#pragma once

#include <filesystem>

#include "runtime/execute/device.h"

namespace netlap {

/// The cores that this process can keep busy: those of its affinity mask, but no more than its
/// share, among the ranks on this machine, of the machine's cores or of its control group's quota.
/// `root` is where /proc and /sys are.
int available_cores(const std::filesystem::path& root = "/");

/// All of those but one beside a GPU, and half of them if the CPU runs the model too.
int default_workers(DeviceKind device);

}  // namespace netlap
