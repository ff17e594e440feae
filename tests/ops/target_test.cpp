#include "ops/launch/target.h"

#include <gmock/gmock.h>

#include "tests/support/described_gpus.h"

namespace netlap {
namespace {

Target with_capability(int capability) {
  return Target::of({.kind = DeviceKind::Cuda, .compute_capability = capability});
}

TEST(Targets, PeakRatesAreThoseOfTheDataSheets) {
  struct Sheet {
    int capability;
    double fp32_teraflops, fp16_teraflops;
  };
  // T4, A100, RTX 3090, RTX 4090 and RTX 5090. The 16-bit rates are with FP32 accumulation.
  for (const Sheet sheet : {Sheet{75, 8.1, 65}, Sheet{80, 19.5, 312}, Sheet{86, 35.6, 71},
                            Sheet{89, 82.6, 165.2}, Sheet{120, 104.8, 209.5}}) {
    const Target::Rates rates = Target::of(test::described_gpu(sheet.capability)).rates;
    EXPECT_NEAR(rates.fp32_flops / 1e12 / sheet.fp32_teraflops, 1, 0.01) << sheet.capability;
    EXPECT_NEAR(rates.fp16_flops / 1e12 / sheet.fp16_teraflops, 1, 0.01) << sheet.capability;
  }
}

TEST(Targets, ALaterMinorVersionGetsItsFamilysRowAndAnUnknownCardTheCommonFeatures) {
  EXPECT_EQ(with_capability(103).limits.shared_bytes_per_block, 227 * 1024);
  EXPECT_EQ(with_capability(121).limits.shared_bytes_per_block, 99 * 1024);
  const Target future = with_capability(130);
  EXPECT_TRUE(future.features.mma_m16n8k16);
  EXPECT_FALSE(future.features.wgmma || future.features.tma);
  EXPECT_EQ(future.limits.blocks_per_cluster, 1);
}

TEST(Targets, TheRooflineIsTheLongerOfArithmeticAndTraffic) {
  const Target target{.rates = {1e12, 1e13, 1e14, 2e14}};
  EXPECT_DOUBLE_EQ(target.least_seconds(4e14, Math::Fp16, 1'000'000), 2);
  EXPECT_DOUBLE_EQ(target.least_seconds(4e14, Math::Fp32, 1'000'000), 40);
  EXPECT_DOUBLE_EQ(target.least_seconds(1, Math::Tf32, 1'000'000), 1e-6);
}

}  // namespace
}  // namespace netlap
