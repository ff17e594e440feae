// Decoding a part of an image, against decoding all of it. tests/python/test_input_files.py
// compares the latter with Pillow.
#include "models/files/image_cutout.h"

#include <gmock/gmock.h>

#include "runtime/base/error.h"
#include "runtime/tensor/random.h"
#include "tests/support/image_files.h"

namespace netlap {
namespace {

using test::jpeg_of;
using test::JpegForm;
using test::photo;

const ImageFormat kLevels{.height = 20, .width = 24, .mean = {}, .deviation = {1, 1, 1}};

Box random_box(ImageSize size, uint64_t seed) {
  const auto share = random_uniform({DType::F32, {4}}, seed, 0, 1).to_vector<double>();
  const double width = (0.05 + 0.95 * share[0]) * static_cast<double>(size.width);
  const double height = (0.05 + 0.95 * share[1]) * static_cast<double>(size.height);
  return {share[2] * (static_cast<double>(size.width) - width),
          share[3] * (static_cast<double>(size.height) - height), width, height};
}

CutoutRequest request_for(const Box& box) {
  return {.choose = [=](ImageSize) { return box; }, .result = {kLevels.height, kLevels.width}};
}

Tensor resampled(const std::string& file, const CutoutRequest& request) {
  const Cutout part = decode_cutout(file, "a file", request);
  return sample_image(part.pixels, part.box, kLevels);
}

TEST(ImageCutout, GivesTheValuesOfTheWholeImage) {
  std::vector<JpegForm> forms = {{},
                                 {1, 1},
                                 {2, 1},
                                 {1, 2},
                                 {4, 1},
                                 {4, 2},
                                 {.channels = 1},
                                 {.channels = 4},
                                 {.progressive = true},
                                 {.restart_rows = 1}};
  for (int turn = 2; turn <= 8; ++turn) forms.push_back({.orientation = turn});
  for (const ImageSize size : {ImageSize{75, 101}, {33, 16}, {1, 1}, {3, 50}}) {
    for (size_t form = 0; form < forms.size(); ++form) {
      const std::string file = jpeg_of(photo(size.height, size.width), forms[form]);
      const Tensor whole = decode_image(file, "a file");
      for (uint64_t seed = 0; seed < 25; ++seed) {
        const Box box = random_box({whole.shape()[0], whole.shape()[1]}, seed);
        ASSERT_LT(
            relative_error(resampled(file, request_for(box)), sample_image(whole, box, kLevels)),
            1e-6)
            << "form " << form << ", height " << size.height << ", seed " << seed;
      }
    }
  }
}

TEST(ImageCutout, ShrinksALargePhotoWithinTheStatedError) {
  for (const int orientation : {1, 3, 6}) {
    const std::string file = jpeg_of(photo(501, 643), {.orientation = orientation});
    const Tensor whole = decode_image(file, "a file");
    for (const double side : {100, 200, 400}) {
      const Box box{37.5, 50.25, side, side};
      CutoutRequest request = request_for(box);
      request.may_shrink = true;
      EXPECT_THAT(decode_cutout(file, "a file", request).box.width, testing::DoubleNear(50, 1e-9));
      EXPECT_LT(relative_error(resampled(file, request), sample_image(whole, box, kLevels)), 0.02);
    }
  }
}

TEST(ImageCutout, FindsDamageBelowTheBox) {
  for (const JpegForm& form : {JpegForm{}, JpegForm{1, 1}}) {
    const std::string file = jpeg_of(photo(160, 96), form);
    const auto message = [](const auto& action) {
      try {
        action();
      } catch (const InputError& error) {
        return std::string(error.what());
      }
      return std::string();
    };
    const std::string cut = file.substr(0, file.size() - 40);
    for (const std::string& damaged : {cut, cut + "\xff\xd9"}) {
      const std::string expected = message([&] { decode_image(damaged, "a file"); });
      EXPECT_THAT(expected, testing::HasSubstr("remature end"));
      EXPECT_EQ(message([&] { resampled(damaged, request_for({0, 0, 30, 30})); }), expected);
    }
  }
}

TEST(ImageCutout, TellsWhichFilesAnyDecoderReadsAlike) {
  const Tensor image = photo(40, 56);
  const std::string plain = jpeg_of(image);
  for (const std::string& file : {plain, plain + "a trailer", jpeg_of(image, {1, 1}),
                                  jpeg_of(image, {.restart_rows = 1, .orientation = 1})}) {
    EXPECT_EQ(plain_jpeg_size(file).value_or(ImageSize{}).width, 56);
  }
  std::string marked = plain;
  marked.replace(marked.size() - 100, 2, "\xff\xc4");
  for (const std::string& file :
       {jpeg_of(image, {.channels = 1}), jpeg_of(image, {.channels = 4}),
        jpeg_of(image, {.progressive = true}), jpeg_of(image, {.orientation = 6}),
        test::png_of(image), plain.substr(0, plain.size() - 1), marked, std::string()}) {
    EXPECT_FALSE(plain_jpeg_size(file));
  }
}

}  // namespace
}  // namespace netlap
