// libpng wants an error handler that does not return. Ours throws: an exception crosses its frames
// as its own longjmp would, and runs our destructors too.

#include <png.h>

#include "models/files/file_kind.h"
#include "models/files/image_pixels.h"
#include "runtime/base/file.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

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
    const ImageSize stored{png_get_image_height(png_, info_), png_get_image_width(png_, info_)};
    expect_bearable(stored);
    const Tensor image({DType::U8, {stored.height, stored.width, 3}});
    png_set_expand(png_);
    png_set_scale_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    std::vector<png_bytep> rows;
    for (int64_t y = 0; y < image.shape()[0]; ++y) rows.push_back(image_row(image, y));
    png_read_image(png_, rows.data());
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &size, &exif);
    return Orientation::from_exif({reinterpret_cast<char*>(exif), size}).to_upright({image}).pixels;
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

Cutout decode_cutout(std::string_view bytes, const std::string& name,
                     const CutoutRequest& request) {
  reject_placeholder(bytes, name);
  return reading(name, [&] {
    if (bytes.starts_with("\xff\xd8")) return decode_jpeg(bytes, request);
    if (!bytes.starts_with("\x89PNG")) fail("it is neither a JPEG nor a PNG image");
    const Tensor image = PngDecoder().decode(bytes);
    return Cutout{image, request.choose ? request.choose(size_of_image(image)) : Box{}};
  });
}

Tensor decode_image(std::string_view bytes, const std::string& name) {
  return decode_cutout(bytes, name, {}).pixels;
}

Tensor read_image(const std::filesystem::path& path) {
  return decode_image(read_file(path), path.string());
}

}  // namespace netlap
