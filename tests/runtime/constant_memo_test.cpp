#include "runtime/tensor/constant_memo.h"

#include <gtest/gtest.h>

#include "graph/ir/builder.h"
#include "runtime/tensor/random.h"

namespace netlap {
namespace {

Tensor weight(uint64_t seed) { return random_uniform({DType::F32, {256, 256}}, seed); }

/// One plan's `factor` times the weight, or its transpose.
Tensor folded(ConstantMemo* memo, const Tensor& value, double factor, bool transposed = false) {
  const ConstantMemo::Use use(memo);
  Builder b;
  const Value x = b.constant(value);
  return b.constant_value(b.mul(transposed ? b.swap_axes(x, 0, 1) : x, factor)).value_or(Tensor());
}

TEST(ConstantMemo, RepeatsOnlyTheSameWorkOnTheSameConstant) {
  ConstantMemo memo;
  const Tensor w = weight(1);
  const Tensor first = folded(&memo, w, 2);
  EXPECT_EQ(folded(&memo, w, 2).data(), first.data());
  EXPECT_NE(folded(nullptr, w, 2).data(), first.data());
  EXPECT_EQ(relative_error(folded(&memo, w, 3), folded(nullptr, w, 3)), 0);
  EXPECT_EQ(relative_error(folded(&memo, w, 2, true), folded(nullptr, w, 2, true)), 0);
}

TEST(ConstantMemo, IsNotMisledByAReusedAddress) {
  ConstantMemo memo;
  const Tensor storage = weight(1);
  for (const float value : {1.0F, 2.0F}) {
    std::ranges::fill(storage.values<float>(), value);
    const Tensor tenant(storage.type(), Memory(storage.data(), [](std::byte* /*kept*/) {}));
    EXPECT_EQ(folded(&memo, tenant, 3).values<float>()[0], 3 * value);
  }
}

TEST(ConstantMemo, ForgetsWhatRecentPlansDidNotUse) {
  ConstantMemo memo;
  const Tensor w = weight(1);
  const std::weak_ptr<std::byte> first = folded(&memo, w, 2).memory();
  EXPECT_FALSE(first.expired());
  for (int plan = 0; plan < 4; ++plan) folded(&memo, w, 3 + plan);
  EXPECT_TRUE(first.expired());
}

}  // namespace
}  // namespace netlap
