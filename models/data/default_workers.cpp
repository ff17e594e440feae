#include "models/data/default_workers.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string>

namespace netlap {
namespace {

namespace fs = std::filesystem;

/// The tightest CPU quota of the process's control group and those above it, in cores.
int64_t quota_in_cores(const fs::path& root) {
  int64_t cores = INT32_MAX;
  // No limit reads "max" in version 2, and -1 in version 1.
  const auto limit = [&](std::istream& quotas, std::istream& periods) {
    int64_t quota = 0;
    int64_t period = 0;
    if (quotas >> quota && periods >> period && quota > 0 && period > 0) {
      cores = std::min(cores, ceil_div(quota, period));
    }
  };
  const fs::path groups = root / "sys/fs/cgroup";
  std::ifstream quota(groups / "cpu/cpu.cfs_quota_us");
  std::ifstream period(groups / "cpu/cpu.cfs_period_us");
  limit(quota, period);
  std::ifstream membership(root / "proc/self/cgroup");
  for (std::string line; std::getline(membership, line);) {
    if (!line.starts_with("0::/")) continue;
    for (fs::path group = line.substr(3);; group = group.parent_path()) {
      std::ifstream both(groups / group.relative_path() / "cpu.max");
      limit(both, both);
      if (!group.has_relative_path()) break;
    }
  }
  return cores;
}

int64_t ranks_on_this_machine() {
  for (const char* name : {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                           "SLURM_STEP_TASKS_PER_NODE"}) {
    if (const char* value = std::getenv(name)) return std::max(std::strtol(value, nullptr, 10), 1L);
  }
  return 1;
}

}  // namespace

int available_cores(const fs::path& root) {
  const int64_t machine = sysconf(_SC_NPROCESSORS_ONLN);
  cpu_set_t mask;
  const int64_t allowed =
      sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : machine;
  const int64_t share = std::min(machine, quota_in_cores(root)) / ranks_on_this_machine();
  return static_cast<int>(std::clamp<int64_t>(share, 1, allowed));
}

int default_workers(DeviceKind device) {
  // Each decodes about a thousand photos a second, and no card trains on more than this many give.
  constexpr int kMostWorkers = 32;
  const int cores = available_cores();
  return std::clamp(device == DeviceKind::Cpu ? cores / 2 : cores - 1, 1, kMostWorkers);
}

}  // namespace netlap
