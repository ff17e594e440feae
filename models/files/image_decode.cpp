// Both libraries want an error handler that does not return. Ours throw: an exception crosses their
// frames as their own longjmp would, and runs our destructors too.

#include <png.h>

#include <cstdio>
#include <cstring>

// clang-format off: these need <cstdio> first, and each other in this order.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "models/files/file_kind.h"
#include "models/files/image.h"
#include "runtime/base/file.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

Tensor blank_image(int64_t height, int64_t width) {
  constexpr int64_t kMostPixels = 250'000'000;
  if (height * width > kMostPixels) {
    fail("it is {} by {} pixels, and the limit is {} in all", width, height, kMostPixels);
  }
  return Tensor({DType::U8, {height, width, 3}});
}

uint8_t* row_of(const Tensor& image, int64_t y) {
  return reinterpret_cast<uint8_t*>(image.data()) + y * image.shape()[1] * 3;
}

/// The orientation tag in EXIF data, from 1 to 8. Data that has none or is damaged gives 1.
int orientation_in(std::string_view tiff) {
  constexpr uint32_t kOrientationTag = 0x112;
  const auto number = [&](size_t at, size_t size) {
    uint32_t value = 0;
    for (size_t i = 0; i < size && at + size <= tiff.size(); ++i) {
      value = value << 8 | static_cast<uint8_t>(tiff[at + (tiff[0] == 'M' ? i : size - 1 - i)]);
    }
    return value;
  };
  const size_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i) {
    const size_t entry = directory + 2 + 12 * i;
    const uint32_t value = number(entry + 8, 2);
    if (number(entry, 2) == kOrientationTag && value >= 1 && value <= 8) {
      return static_cast<int>(value);
    }
  }
  return 1;
}

Tensor upright(const Tensor& image, int orientation) {
  if (orientation == 1) return image;
  const int64_t height = image.shape()[0];
  const int64_t width = image.shape()[1];
  const bool transposed = orientation >= 5;
  const bool flip_x = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool flip_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Tensor result = transposed ? blank_image(width, height) : blank_image(height, width);
  for (int64_t y = 0; y < height; ++y) {
    const uint8_t* source = row_of(image, flip_y ? height - 1 - y : y);
    for (int64_t x = 0; x < width; ++x) {
      std::memcpy(transposed ? row_of(result, x) + 3 * y : row_of(result, y) + 3 * x,
                  source + 3 * (flip_x ? width - 1 - x : x), 3);
    }
  }
  return result;
}

class JpegDecoder {
 public:
  JpegDecoder() {
    jpeg_.err = jpeg_std_error(&errors_);
    errors_.error_exit = stop;
    errors_.emit_message = [](j_common_ptr jpeg, int /*level*/) {
      // The library would fill what is missing with grey.
      const int code = jpeg->err->msg_code;
      if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER) stop(jpeg);
    };
    jpeg_create_decompress(&jpeg_);
    jpeg_.progress = &progress_;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  Tensor decode(std::string_view bytes) {
    jpeg_mem_src(&jpeg_, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(&jpeg_, TRUE);
    const Tensor image = blank_image(jpeg_.image_height, jpeg_.image_width);
    const bool inks = jpeg_.num_components == 4;
    jpeg_.out_color_space = inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&jpeg_);
    std::vector<uint8_t> cmyk(inks ? size_t{4} * jpeg_.output_width : 0);
    while (jpeg_.output_scanline < jpeg_.output_height) {
      uint8_t* rgb = row_of(image, jpeg_.output_scanline);
      uint8_t* row = inks ? cmyk.data() : rgb;
      jpeg_read_scanlines(&jpeg_, &row, 1);
      // JPEG files store inks inverted, so a colour is the product of what each lets through.
      for (size_t x = 0; x < cmyk.size(); x += 4) {
        for (size_t c = 0; c < 3; ++c) *rgb++ = (cmyk[x + c] * cmyk[x + 3] + 127) / 255;
      }
    }
    return upright(image, orientation());
  }

 private:
  [[noreturn]] static void stop(j_common_ptr jpeg) {
    std::array<char, JMSG_LENGTH_MAX> message{};
    jpeg->err->format_message(jpeg, message.data());
    throw InputError(message.data());
  }

  /// Each scan of a progressive file passes over the whole image, and may take only a few bytes.
  static void count_scans(j_common_ptr jpeg) {
    constexpr int kMostScans = 500;
    if (reinterpret_cast<j_decompress_ptr>(jpeg)->input_scan_number > kMostScans) {
      fail("it has more than {} scans, which is the limit", kMostScans);
    }
  }

  int orientation() const {
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker; marker = marker->next) {
      const std::string_view data(reinterpret_cast<char*>(marker->data), marker->data_length);
      if (data.size() > 6 && data.starts_with("Exif")) return orientation_in(data.substr(6));
    }
    return 1;
  }

  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{.progress_monitor = count_scans};
  jpeg_decompress_struct jpeg_{};
};

class PngDecoder {
 public:
  PngDecoder() = default;
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Tensor decode(std::string_view bytes) {
    png_set_read_fn(png_, &bytes, [](png_structp png, png_bytep to, size_t size) {
      auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
      if (size > rest.size()) fail("it is cut short");
      rest.remove_prefix(rest.copy(reinterpret_cast<char*>(to), size));
    });
    png_read_info(png_, info_);
    const Tensor image =
        blank_image(png_get_image_height(png_, info_), png_get_image_width(png_, info_));
    png_set_expand(png_);
    png_set_scale_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    std::vector<png_bytep> rows;
    for (int64_t y = 0; y < image.shape()[0]; ++y) rows.push_back(row_of(image, y));
    png_read_image(png_, rows.data());
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &size, &exif);
    return upright(image, orientation_in({reinterpret_cast<char*>(exif), size}));
  }

 private:
  png_structp png_ = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr,
      [](png_structp, const char* message) { throw InputError(message); },
      [](png_structp, const char* /*warning*/) {});
  png_infop info_ = png_create_info_struct(png_);
};

}  // namespace

bool is_image_file(const std::filesystem::path& path) {
  const std::string kind = extension_of(path);
  return kind == ".jpg" || kind == ".jpeg" || kind == ".jfif" || kind == ".jpe" || kind == ".png";
}

Tensor decode_image(std::string_view bytes, const std::string& name) {
  reject_placeholder(bytes, name);
  return reading(name, [&] {
    if (bytes.starts_with("\xff\xd8")) return JpegDecoder().decode(bytes);
    if (bytes.starts_with("\x89PNG")) return PngDecoder().decode(bytes);
    fail("it is neither a JPEG nor a PNG image");
  });
}

Tensor read_image(const std::filesystem::path& path) {
  return decode_image(read_file(path), path.string());
}

}  // namespace netlap
