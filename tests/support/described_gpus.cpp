#include "tests/support/described_gpus.h"

#include "runtime/base/text.h"

namespace netlap::test {

std::vector<DeviceInfo> described_gpus() {
  const auto card = [](const char* name, int capability, int multiprocessors, int64_t memory_gib,
                       int64_t cache_mib, double bytes_per_second, double clock_hertz) {
    DeviceInfo info{.kind = DeviceKind::Cuda,
                    .name = name,
                    .compute_capability = capability,
                    .multiprocessors = multiprocessors,
                    .memory_bytes = memory_gib << 30,
                    .cache_bytes = cache_mib << 20,
                    .bytes_per_second = bytes_per_second};
    set_peak_flops(info, clock_hertz);
    return info;
  };
  return {card("emulated T4", 75, 40, 16, 4, 0.32e12, 1.59e9),
          card("emulated A100", 80, 108, 80, 40, 2.04e12, 1.41e9),
          card("emulated GeForce RTX 3090", 86, 82, 24, 6, 0.936e12, 1.695e9),
          card("emulated GeForce RTX 4090", 89, 128, 24, 72, 1.008e12, 2.52e9),
          card("emulated H100", 90, 132, 80, 50, 3.35e12, 1.98e9),
          card("emulated B200", 100, 148, 180, 126, 7.7e12, 1.965e9),
          card("emulated GeForce RTX 5090", 120, 170, 32, 96, 1.792e12, 2.407e9)};
}

DeviceInfo described_gpu(int compute_capability) {
  for (const DeviceInfo& gpu : described_gpus()) {
    if (gpu.compute_capability == compute_capability) return gpu;
  }
  fail("no card of compute capability {} is described", compute_capability);
}

}  // namespace netlap::test
