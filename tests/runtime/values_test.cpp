// Views, 16-bit floats, the thread pool, and the arithmetic of a profile.
#include <gmock/gmock.h>
#include <pthread.h>

#include <atomic>
#include <random>

#include "runtime/base/error.h"
#include "runtime/base/thread_pool.h"
#include "runtime/measure/profile.h"

namespace netlap {
namespace {

using testing::DoubleNear;
using testing::HasSubstr;
using testing::Pointwise;
using testing::ThrowsMessage;

/// Of each element, in row-major order.
Shape offsets_of(const View& view) {
  Shape offsets;
  Shape index(view.rank());
  do {
    offsets.push_back(view.offset + view.distance(index));
  } while (advance(index, view.shape));
  return offsets;
}

/// Whether any strides walk `offsets` in this shape. Only one set can, so it is tried.
bool has_strides(const Shape& offsets, const Shape& shape) {
  View view = View::row_major({DType::F32, shape});
  view.offset = offsets[0];
  for (int64_t& stride : view.strides) stride = offsets[stride] - offsets[0];
  return offsets_of(view) == offsets;
}

TEST(Views, ReshapeIsFreeExactlyWhereStridesCanExpressIt) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): failures must repeat
  int free = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    Axes order = all_axes(4);
    std::ranges::shuffle(order, random);
    const Shape steps = {1, 1, random() % 4 == 0 ? 2 : 1, random() % 4 == 0 ? -1 : 1};
    const View view = View::row_major({DType::F32, {1, 2, 3 * steps[2], 4}})
                          .sliced({0, 0, 0, steps[3] < 0 ? 3 : 0}, steps, {1, 2, 3, 4})
                          .broadcast({trial % 2 + 1, 2, 3, 4})
                          .transposed(order);
    Shape shape(3, 1);
    for (const int factor : {trial % 2 + 1, 2, 3, 2, 2}) shape[random() % 3] *= factor;
    SCOPED_TRACE(to_string(view) + " to " + to_string(shape));
    const Shape offsets = offsets_of(view);
    ASSERT_EQ(view.first(), std::ranges::min(offsets));
    ASSERT_EQ(view.end(), std::ranges::max(offsets) + 1);
    const std::optional<View> reshaped = view.reshaped(shape);
    ASSERT_EQ(reshaped.has_value(), has_strides(offsets, shape));
    ASSERT_EQ(offsets_of(reshaped.value_or(view)), offsets);
    free += reshaped ? 1 : 0;
  }
  EXPECT_GT(free, 50);
}

TEST(Views, NameTheirLayoutAndKnowTheirBytes) {
  const View image = View::row_major({DType::F16, {2, 3, 4, 5}});
  const std::vector<std::tuple<View, std::string, int64_t, int64_t>> table = {
      {image, "row-major", 240, 256},
      {image.transposed({0, 3, 1, 2}), "channels-last", 240, 256},
      {image.transposed({1, 0, 2, 3}), "order [1,0,2,3]", 240, 256},
      {image.sliced({0, 0, 0, 2}, {1, 1, 1, 2}, {1, 3, 4, 2}), "strides [0,20,5,2]", 48, 4},
      {View::row_major({DType::F32, {1, 3}}).broadcast({9, 3}), "strides [0,1]", 12, 256},
      {View::row_major({DType::F32, {4, 0}}), "row-major", 0, 256},
  };
  for (const auto& [view, name, bytes, alignment] : table) {
    EXPECT_EQ(layout_name(view), name);
    EXPECT_EQ(view.distinct_bytes(), bytes) << name;
    EXPECT_EQ(view.alignment(), alignment) << name;
  }
}

TEST(Shapes, AbsurdSizesAreRefused) {
  constexpr int64_t kLarge = int64_t{1} << 32;
  EXPECT_THAT([] { element_count({2, -1}); }, ThrowsMessage<InputError>(HasSubstr("negative")));
  EXPECT_THAT([] { element_count({kLarge, kLarge, 0}); },
              ThrowsMessage<InputError>(HasSubstr("more than 2^56")));
  EXPECT_THAT([] { Tensor({DType::F32, {kLarge, 1 << 20}}); },
              ThrowsMessage<DeviceError>(HasSubstr("out of host memory")));
}

TEST(SixteenBits, RoundToTheNearestEvenPattern) {
  const std::vector<std::tuple<float, int, int>> table = {
      {0.0F, 0x0000, 0x0000},       {-0.0F, 0x8000, 0x8000},       {1.0F, 0x3c00, 0x3f80},
      {-2.0F, 0xc000, 0xc000},      {1.0F / 3, 0x3555, 0x3eab},    {65504.0F, 0x7bff, 0x4780},
      {65519.0F, 0x7bff, 0x4780},   {65520.0F, 0x7c00, 0x4780},    {0x1p-14F, 0x0400, 0x3880},
      {0x1p-24F, 0x0001, 0x3380},   {0x1p-25F, 0x0000, 0x3300},    {0x1.8p-24F, 0x0002, 0x33c0},
      {0x1.002p0F, 0x3c00, 0x3f80}, {0x1.006p0F, 0x3c02, 0x3f80},  {0x1.01p0F, 0x3c04, 0x3f80},
      {0x1.03p0F, 0x3c0c, 0x3f82},  {-3.4028e38F, 0xfc00, 0xff80}, {HUGE_VALF, 0x7c00, 0x7f80},
  };
  for (const auto& [value, half, brain] : table) {
    EXPECT_EQ(Half(value).bits, half) << value;
    EXPECT_EQ(BFloat16(value).bits, brain) << value;
  }
}

TEST(SixteenBits, EveryPatternSurvivesAFloat) {
  const auto survives = []<class T>(T value, uint16_t bits, int infinity) {
    value.bits = bits;
    const float wide = value;
    if ((bits & 0x7fff) <= infinity) return T(wide).bits == bits;
    return std::isnan(wide) && std::isnan(static_cast<float>(T(wide)));
  };
  for (int bits = 0; bits < 0x10000; ++bits) {
    ASSERT_TRUE(survives(Half(), bits, 0x7c00) && survives(BFloat16(), bits, 0x7f80)) << bits;
  }
}

/// The magnitudes are those of the format's definition: `largest` and `least` bound them.
template <class T>
void expect_eight_bit_format(float least, float largest) {
  const auto decoded = [](unsigned bits) {
    return static_cast<float>(std::bit_cast<T>(uint8_t(bits)));
  };
  EXPECT_EQ(decoded(1), least);
  EXPECT_EQ(decoded(T::kLargest), largest);
  EXPECT_EQ(float(T(1e30F)), largest);
  EXPECT_EQ(float(T(-HUGE_VALF)), T::kHasInfinity ? -HUGE_VALF : -largest);
  EXPECT_TRUE(std::isnan(float(T(NAN))));
  for (unsigned bits = 0; bits < T::kLargest; ++bits) {
    const float middle = (decoded(bits) + decoded(bits + 1)) / 2;
    ASSERT_EQ(T(decoded(bits)).bits, bits);
    ASSERT_EQ(T(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(T(middle).bits, bits + bits % 2);
    ASSERT_EQ(T(std::nextafter(middle, largest)).bits, bits + 1);
    ASSERT_EQ(float(T(-decoded(bits + 1))), -decoded(bits + 1));
  }
}

TEST(EightBitFloats, RoundToTheNearestEvenPatternAndSaturate) {
  expect_eight_bit_format<Float8E4M3>(0x1p-9F, 448);
  expect_eight_bit_format<Float8E5M2>(0x1p-16F, 57344);
  expect_eight_bit_format<Float8E4M3Fnuz>(0x1p-10F, 240);
  expect_eight_bit_format<Float8E5M2Fnuz>(0x1p-17F, 57344);
  EXPECT_EQ(Float8E4M3(-0.0F).bits, 0x80);
  EXPECT_EQ(Float8E4M3Fnuz(-0.0F).bits, 0);
}

class ThreadPool : public testing::Test {
  void SetUp() override { set_thread_count(3); }
  void TearDown() override { set_thread_count(before_); }

  int before_ = thread_count();
};

TEST_F(ThreadPool, VisitsEachIndexOnceEvenWhenNested) {
  for (const int64_t count : {0, 1, 7, 8, 1001}) {
    std::vector<int> visits(3 * count);
    parallel_for(count, 7, [&](int64_t begin, int64_t end) {
      EXPECT_TRUE(end - begin >= 7 || end == count);
      parallel_for(3 * (end - begin), 1, [&](int64_t first, int64_t last) {
        for (int64_t i = first; i < last; ++i) ++visits[3 * begin + i];
      });
    });
    EXPECT_THAT(visits, testing::Each(1));
  }
}

TEST_F(ThreadPool, PassesAnExceptionOnAndWorksAfterwards) {
  const auto fail = [](int64_t /*begin*/, int64_t /*end*/) { throw InputError("bad"); };
  EXPECT_THAT([&] { parallel_for(100, 1, fail); }, ThrowsMessage<InputError>("bad"));
  std::atomic<int> ranges = 0;
  parallel_for(100, 50, [&](int64_t /*begin*/, int64_t /*end*/) { ++ranges; });
  EXPECT_EQ(ranges, 2);
}

TEST_F(ThreadPool, WorksWithTheThreadsThatCanBeStarted) {
  pthread_attr_t usual;
  pthread_attr_t impossible;
  pthread_getattr_default_np(&usual);
  pthread_attr_init(&impossible);
  pthread_attr_setstacksize(&impossible, size_t{1} << 60);
  pthread_setattr_default_np(&impossible);
  set_thread_count(5);
  std::atomic<int64_t> done = 0;
  EXPECT_NO_THROW(parallel_for(100, 1, [&](int64_t begin, int64_t end) { done += end - begin; }));
  pthread_setattr_default_np(&usual);
  EXPECT_EQ(done, 100);
}

TEST(Profiles, OverlappingTimeIsSharedOutAndGapsGoToNobody) {
  const std::vector<std::pair<std::vector<Span>, std::vector<double>>> table = {
      {{}, {0, 0, 0}},
      {{{0, "", 0, 1}, {2, "", 3, 5}}, {1, 0, 2}},
      {{{0, "", 0, 4}, {1, "", 2, 6}}, {3, 3, 0}},
      {{{0, "", 0, 9}, {1, "", 3, 6}, {2, "", 3, 6}}, {7, 1, 1}},
      {{{1, "", 4, 6}, {1, "", 0, 1}, {0, "", 2, 2}}, {0, 3, 0}},
  };
  for (const auto& [spans, expected] : table) {
    EXPECT_THAT(share_out(spans, 3), Pointwise(DoubleNear(1e-12), expected));
  }
}

TEST(Profiles, StepTimeHasNumPysQuantiles) {
  const StepTime time = StepTime::of({4, 1, 3, 2});
  EXPECT_THAT((std::vector{time.min, time.median, time.p95}),
              Pointwise(DoubleNear(1e-12), {1.0, 2.5, 3.85}));
}

}  // namespace
}  // namespace netlap
