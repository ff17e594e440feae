#include "tests/support/image_files.h"

#include <png.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>

// clang-format off: it needs <cstdio> first.
#include <jpeglib.h>
// clang-format on

#include "runtime/tensor/random.h"

namespace netlap::test {

Tensor photo(int64_t height, int64_t width, uint64_t seed) {
  const Tensor image = random_uniform({DType::U8, {height, width, 3}}, seed, 0, 16);
  uint8_t* value = image.values<uint8_t>().data();
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      for (int64_t c = 0; c < 3; ++c) {
        const double phase = static_cast<double>(x * (c + 1) + y * (3 - c) + 9 * seed) / 40;
        *value++ +=
            static_cast<uint8_t>(80 + 70 * std::sin(phase) + ((x / 19 + y / 23) % 2 ? 70 : 0));
      }
    }
  }
  return image;
}

std::string jpeg_of(const Tensor& image, const JpegForm& form) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct jpeg{.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&jpeg);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&jpeg, &bytes, &size);
  jpeg.image_height = image.shape()[0];
  jpeg.image_width = image.shape()[1];
  jpeg.input_components = form.channels;
  jpeg.in_color_space = form.channels == 3   ? JCS_RGB
                        : form.channels == 1 ? JCS_GRAYSCALE
                                             : JCS_CMYK;
  jpeg_set_defaults(&jpeg);
  jpeg_set_quality(&jpeg, 90, TRUE);
  jpeg.comp_info[0].h_samp_factor = form.across;
  jpeg.comp_info[0].v_samp_factor = form.down;
  jpeg.restart_in_rows = form.restart_rows;
  if (form.progressive) jpeg_simple_progression(&jpeg);
  jpeg_start_compress(&jpeg, TRUE);
  if (form.orientation != 0) {
    using namespace std::string_literals;
    const std::string exif = "Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0"s +
                             static_cast<char>(form.orientation) + "\0\0\0\0\0\0\0"s;
    jpeg_write_marker(&jpeg, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(exif.data()),
                      exif.size());
  }
  const uint8_t* rgb = image.values<uint8_t>().data();
  std::vector<uint8_t> row(size_t{jpeg.image_width} * form.channels, 255);
  while (jpeg.next_scanline < jpeg.image_height) {
    for (size_t x = 0; x < row.size(); x += form.channels, rgb += 3) {
      std::copy_n(rgb, std::min(form.channels, 3), &row[x]);
    }
    uint8_t* start = row.data();
    jpeg_write_scanlines(&jpeg, &start, 1);
  }
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  const std::unique_ptr<unsigned char, void (*)(void*)> owner(bytes, std::free);
  return {reinterpret_cast<const char*>(bytes), size};
}

std::string png_of(const Tensor& image) {
  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<png_uint_32>(image.shape()[1]),
                .height = static_cast<png_uint_32>(image.shape()[0]),
                .format = PNG_FORMAT_RGB};
  std::string bytes(2 * image.bytes() + 1024, '\0');
  png_alloc_size_t size = bytes.size();
  png_image_write_to_memory(&png, bytes.data(), &size, 0, image.data(), 0, nullptr);
  return bytes.substr(0, size);
}

}  // namespace netlap::test
