#pragma once

#include <cstdint>

#include "runtime/execute/device.h"

namespace netlap {

/// What offers and cost rules know about a device: its features, limits and rates. They ask this
/// instead of comparing compute capabilities, so a new card needs only a row in target.cpp. It is
/// plain data, so that plans can be made and tested for a card that is not there.
struct Target {
  /// Instructions that not every supported GPU has.
  struct Features {
    bool mma_m16n8k16 = false;      ///< `mma.sync` of that shape, for FP16 and BF16
    bool async_copy = false;        ///< `cp.async`
    bool tma = false;               ///< the Tensor Memory Accelerator, `cp.async.bulk.tensor`
    bool dependent_launch = false;  ///< programmatic dependent launch
    bool wgmma = false;             ///< warpgroup MMA and `setmaxnreg`
  };
  struct Limits {
    int shared_bytes_per_block = 0;  ///< with the opt-in to more than 48 KiB
    int shared_bytes_per_multiprocessor = 0;
    int threads_per_multiprocessor = 0;
    int blocks_per_cluster = 1;  ///< 1 if there are no thread block clusters
  };
  /// Peak rates, which are 0 where they are unknown, as on a CPU.
  struct Rates {
    double bytes_per_second = 0;
    double fp32_flops = 0;
    double tf32_flops = 0;
    double fp16_flops = 0;
  };

  bool is_gpu = false;
  int compute_capability = 0;  ///< for the compiler and the libraries; offers ask `features`
  int multiprocessors = 0;
  int64_t cache_bytes = 0;  ///< of the last level
  Features features;
  Limits limits;
  Rates rates;

  /// A GPU newer than any in the table gets what all cards since Ampere have.
  static Target of(const DeviceInfo& device);

  /// The roofline: the least time for that much arithmetic and memory traffic.
  double least_seconds(double flops, Math math, int64_t bytes) const;
};

/// Sets a GPU's peak arithmetic rates from its name, compute capability and multiprocessor count.
void set_peak_flops(DeviceInfo& gpu, double clock_hertz);

}  // namespace netlap
