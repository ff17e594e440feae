#include "ops/launch/target.h"

#include <algorithm>
#include <array>

namespace netlap {
namespace {

/// The facts that follow from a compute capability, as NVIDIA's programming guide and architecture
/// papers give them. Rates count operations for each multiprocessor and clock cycle.
struct Architecture {
  int capability;
  Target::Features features;
  Target::Limits limits;
  int fp32_rate;
  int fp16_rate;  ///< dense, on the tensor cores, with FP32 accumulation
  int tf32_rate;  ///< 0 if the tensor cores take no TF32
};

constexpr int kKiB = 1024;
constexpr Target::Features kAmpere{.mma_m16n8k16 = true, .async_copy = true};
constexpr Target::Features kBlackwell{
    .mma_m16n8k16 = true, .async_copy = true, .tma = true, .dependent_launch = true};
constexpr Target::Features kHopper{
    .mma_m16n8k16 = true, .async_copy = true, .tma = true, .dependent_launch = true, .wgmma = true};

/// In ascending order. A row also serves the later minor versions that have none of their own.
constexpr std::array<Architecture, 9> kArchitectures = {{
    {75, {}, {64 * kKiB, 64 * kKiB, 1024, 1}, 128, 1024, 0},                 // T4, RTX 20
    {80, kAmpere, {163 * kKiB, 164 * kKiB, 2048, 1}, 128, 2048, 1024},       // A100
    {86, kAmpere, {99 * kKiB, 100 * kKiB, 1536, 1}, 256, 1024, 512},         // A10, RTX 30
    {87, kAmpere, {163 * kKiB, 164 * kKiB, 1536, 1}, 256, 1024, 512},        // Jetson Orin
    {89, kAmpere, {99 * kKiB, 100 * kKiB, 1536, 1}, 256, 1024, 512},         // L4, RTX 40
    {90, kHopper, {227 * kKiB, 228 * kKiB, 2048, 16}, 256, 4096, 2048},      // H100, H200
    {100, kBlackwell, {227 * kKiB, 228 * kKiB, 2048, 16}, 256, 8192, 4096},  // B200, B300
    {110, kBlackwell, {227 * kKiB, 228 * kKiB, 1536, 8}, 256, 8192, 4096},   // Jetson Thor
    {120, kBlackwell, {99 * kKiB, 100 * kKiB, 1536, 8}, 256, 1024, 512},     // RTX 50
}};

constexpr Architecture kUnknown{0, kAmpere, {99 * kKiB, 100 * kKiB, 1536, 1}, 256, 1024, 512};

const Architecture& architecture_of(int capability) {
  const Architecture* found = &kUnknown;
  for (const Architecture& row : kArchitectures) {
    if (row.capability / 10 == capability / 10 && row.capability <= capability) found = &row;
  }
  return *found;
}

}  // namespace

Target Target::of(const DeviceInfo& device) {
  Target target{
      .is_gpu = device.kind == DeviceKind::Cuda,
      .compute_capability = device.compute_capability,
      .multiprocessors = device.multiprocessors,
      .cache_bytes = device.cache_bytes,
      .rates = {device.bytes_per_second, device.fp32_flops, device.tf32_flops, device.fp16_flops}};
  if (target.is_gpu) {
    const Architecture& architecture = architecture_of(device.compute_capability);
    target.features = architecture.features;
    target.limits = architecture.limits;
  }
  return target;
}

double Target::least_seconds(double flops, Math math, int64_t bytes) const {
  double peak = rates.fp32_flops;
  if (math != Math::Fp32) peak = math == Math::Fp16 ? rates.fp16_flops : rates.tf32_flops;
  if (math >= Math::Int8) peak = 2 * rates.fp16_flops;
  return std::max(flops / peak, static_cast<double>(bytes) / rates.bytes_per_second);
}

void set_peak_flops(DeviceInfo& gpu, double clock_hertz) {
  const Architecture& architecture = architecture_of(gpu.compute_capability);
  const double cycles = clock_hertz * gpu.multiprocessors;
  // The tensor cores of GeForce cards accumulate in FP32 at half the rate of the same chip
  // elsewhere.
  const double tensor_cycles = gpu.name.find("GeForce") == std::string::npos ? cycles : cycles / 2;
  gpu.fp32_flops = cycles * architecture.fp32_rate;
  gpu.fp16_flops = tensor_cycles * architecture.fp16_rate;
  gpu.tf32_flops =
      architecture.tf32_rate > 0 ? tensor_cycles * architecture.tf32_rate : gpu.fp32_flops;
}

}  // namespace netlap
