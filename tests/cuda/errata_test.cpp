#include "ops/cuda/libraries/errata.h"

#include <gmock/gmock.h>

#include "ops/launch/call.h"
#include "ops/primitives/attention.h"
#include "ops/primitives/conv.h"
#include "runtime/base/error.h"

namespace netlap::cuda {
namespace {

Installation with(int cudnn, int card = 90, int cublas = version(13, 1)) {
  return {cudnn, cublas, card};
}

Call attention(const Op& op, int64_t queries, int64_t keys) {
  return {op,
          {View::row_major({DType::F16, {2, 4, queries, 64}}),
           View::row_major({DType::F16, {2, 4, keys, 64}})}};
}

Call convolution(const Op& op, size_t rank) {
  return {op, {View::row_major({DType::F16, Shape(rank, 8)})}};
}

TEST(Errata, AttentionGradientsGetExplicitLengths) {
  const auto gets = [](const Installation& installation, int64_t keys) {
    EXPECT_FALSE(needs(Workaround::ExplicitLengths, installation, attention(Attention{}, 8, keys)));
    return needs(Workaround::ExplicitLengths, installation, attention(AttentionGrad{}, 8, keys));
  };
  EXPECT_TRUE(gets(with(version(9, 19)), 64));
  EXPECT_TRUE(gets(with(version(9, 25, 1)), 192));
  EXPECT_FALSE(gets(with(version(9, 26)), 192));
  EXPECT_FALSE(gets(with(version(9, 19)), 128));
  EXPECT_FALSE(gets(with(version(9, 19), 80), 192));
  EXPECT_TRUE(gets(with(version(9, 15, 0), 80), 1500));
  EXPECT_FALSE(gets(with(version(9, 15, 1), 80), 1500));
  EXPECT_FALSE(gets(with(version(9, 13)), 256));
}

TEST(Errata, SomeAttentionOfOneQueryOrKeyIsNotFused) {
  const auto avoids = [](const Installation& installation, const Call& call) {
    return needs(Workaround::NoFusedAttention, installation, call);
  };
  const Call decoding = attention(Attention{}, 1, 100);
  EXPECT_TRUE(avoids(with(version(9, 19), 100), decoding));
  EXPECT_TRUE(avoids(with(version(9, 25, 0), 110), decoding));
  EXPECT_FALSE(avoids(with(version(9, 25, 1), 100), decoding));
  EXPECT_FALSE(avoids(with(version(9, 18, 1), 100), decoding));
  EXPECT_FALSE(avoids(with(version(9, 19), 90), decoding));
  EXPECT_FALSE(avoids(with(version(9, 19), 120), decoding));
  EXPECT_FALSE(avoids(with(version(9, 19), 100), attention(Attention{}, 2, 100)));
  EXPECT_TRUE(avoids(with(version(9, 19)), attention(Attention{}, 8, 1)));
  EXPECT_TRUE(avoids(with(version(9, 19)), attention(Attention{.causal = true}, 1, 8)));
  EXPECT_TRUE(avoids(with(version(9, 19)), attention(AttentionGrad{}, 1, 8)));
}

TEST(Errata, FaultyConvolutionEnginesAreSkipped) {
  const auto skipped = [](const Installation& installation, const Call& call) {
    std::vector<int64_t> engines;
    for (int64_t engine = 0; engine < 100; ++engine) {
      if (needs(Workaround::SkipEngine, installation, call, engine)) engines.push_back(engine);
    }
    return engines;
  };
  using testing::ElementsAre;
  const Call image = convolution(Conv{}, 4);
  EXPECT_THAT(skipped(with(version(9, 19)), image), ElementsAre());
  EXPECT_THAT(skipped(with(version(9, 19), 120, version(13, 5)), image), ElementsAre(58, 63));
  EXPECT_THAT(skipped(with(version(9, 19), 120, version(13, 6, 1)), image), ElementsAre());
  EXPECT_THAT(skipped(with(version(9, 23, 1), 86), image), ElementsAre(5));
  EXPECT_THAT(skipped(with(version(9, 24), 86), image), ElementsAre());
  EXPECT_THAT(skipped(with(version(9, 14)), convolution(Conv{}, 5)), ElementsAre(23));
  EXPECT_THAT(skipped(with(version(9, 15)), convolution(Conv{}, 5)), ElementsAre());
  EXPECT_THAT(skipped(with(version(9, 19)), convolution(ConvGradInput{}, 5)), ElementsAre(23));
}

TEST(Errata, OldCardsAndVersionsAreRefused) {
  EXPECT_THROW(expect_supported_card("V100", 70), DeviceError);
  EXPECT_NO_THROW(expect_supported_card("T4", 75));
  EXPECT_THROW(expect_supported_cudnn(version(9, 10, 1)), DeviceError);
  EXPECT_NO_THROW(expect_supported_cudnn(version(9, 12)));
}

}  // namespace
}  // namespace netlap::cuda
