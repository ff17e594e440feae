#include "runtime/execute/host_device.h"

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>

#include "runtime/base/stopwatch.h"

namespace netlap {
namespace {

/// The text after the colon on the line of a /proc file that starts with `field`.
std::string proc_field(const char* path, std::string_view field) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const size_t start = line.find_first_not_of(": \t", field.size());
    if (line.starts_with(field) && start != std::string::npos) return line.substr(start);
  }
  return "";
}

class HostRecording final : public Recording {
 public:
  explicit HostRecording(std::vector<BoundLaunch> launches) : launches_(std::move(launches)) {}

  void run() override {
    for (const BoundLaunch& launch : launches_) launch.kernel->launch(launch.args);
  }

  double time(int steps) override {
    const Stopwatch watch;
    for (int step = 0; step < steps; ++step) run();
    return watch.seconds() / steps;
  }

  Timeline trace(int steps) override {
    Timeline timeline{"host clock", std::vector<std::vector<Span>>(steps)};
    for (std::vector<Span>& spans : timeline.steps) {
      spans.reserve(launches_.size());
      const Stopwatch watch;
      for (int i = 0; i < std::ssize(launches_); ++i) {
        const double start = watch.seconds();
        launches_[i].kernel->launch(launches_[i].args);
        spans.push_back({i, "", start, watch.seconds()});
      }
    }
    return timeline;
  }

 private:
  std::vector<BoundLaunch> launches_;
};

}  // namespace

HostDevice::HostDevice() {
  info_.name = proc_field("/proc/cpuinfo", "model name");
  if (info_.name.empty()) info_.name = "CPU";
  info_.memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  info_.cache_bytes = std::max<int64_t>(sysconf(_SC_LEVEL3_CACHE_SIZE), 0);
}

int64_t HostDevice::free_bytes() {
  const int64_t kib =
      std::strtoll(proc_field("/proc/meminfo", "MemAvailable").c_str(), nullptr, 10);
  return kib > 0 ? kib * 1024 : info_.memory_bytes;
}

void HostDevice::copy(void* to, const void* from, int64_t bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

void HostDevice::fill(void* to, uint8_t byte, int64_t bytes) { std::memset(to, byte, bytes); }

std::unique_ptr<Recording> HostDevice::record(std::vector<BoundLaunch> launches) {
  return std::make_unique<HostRecording>(std::move(launches));
}

}  // namespace netlap
