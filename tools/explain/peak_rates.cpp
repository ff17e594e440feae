#include "tools/explain/peak_rates.h"

#include <array>
#include <cstring>

#include "runtime/base/disk_cache.h"
#include "runtime/base/text.h"
#include "runtime/base/thread_pool.h"

namespace netlap {
namespace {

constexpr std::array kRates = {&DeviceInfo::bytes_per_second, &DeviceInfo::fp32_flops,
                               &DeviceInfo::tf32_flops, &DeviceInfo::fp16_flops};
using Rates = std::array<double, kRates.size()>;

std::string key_of(const DeviceInfo& device) {
  const int units = device.kind == DeviceKind::Cpu ? thread_count() : device.multiprocessors;
  return fmt::format("{}, {} units, {}", device.name, units, device.libraries);
}

}  // namespace

void store_peak_rates(const DeviceInfo& device) {
  Rates rates;
  for (size_t i = 0; i < rates.size(); ++i) rates[i] = device.*kRates[i];
  DiskCache("ceilings").store(key_of(device), {reinterpret_cast<char*>(&rates), sizeof rates});
}

DeviceInfo with_measured_peak_rates(DeviceInfo device) {
  const std::optional<std::string> stored = DiskCache("ceilings").load(key_of(device));
  Rates rates;
  if (!stored || stored->size() != sizeof rates) return device;
  std::memcpy(rates.data(), stored->data(), sizeof rates);
  for (size_t i = 0; i < rates.size(); ++i) device.*kRates[i] = rates[i];
  return device;
}

}  // namespace netlap
