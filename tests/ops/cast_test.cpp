#include <gmock/gmock.h>

#include <cmath>

#include "graph/ir/builder.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

using testing::ElementsAre;

class Casts : public test::OnEveryDevice {};

TEST_P(Casts, AFloatThatDoesNotFitSaturatesAt64BitsAndThenWraps) {
  if (GetParam() == "emulated") GTEST_SKIP() << "the host's compiler converts in its own way";
  const Tensor x = Tensor::of<float>({5}, {NAN, INFINITY, -1e30F, 300.7F, -1.5F});
  Builder b;
  const Value input = b.input("x", x.type());
  for (const DType dtype : {DType::I64, DType::U64, DType::U8}) b.output("", b.cast(input, dtype));
  const std::vector<Tensor> y = run(std::move(b).finish(), {x});
  EXPECT_THAT(y[0].to_vector<int64_t>(), ElementsAre(INT64_MIN, INT64_MAX, INT64_MIN, 300, -1));
  EXPECT_THAT(y[1].to_vector<uint64_t>(), ElementsAre(uint64_t{1} << 63, UINT64_MAX, 0, 300, 0));
  EXPECT_THAT(y[2].to_vector<uint8_t>(), ElementsAre(0, 255, 0, 44, 255));
  EXPECT_EQ(x.to_vector<int64_t>(), y[0].to_vector<int64_t>());
}

NETLAP_ON_EVERY_DEVICE(Casts);

}  // namespace
}  // namespace netlap
