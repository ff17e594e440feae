// libjpeg wants an error handler that does not return. Ours throws: an exception crosses its frames
// as its own longjmp would, and runs our destructors too.

#include <cstdio>

// clang-format off: these need <cstdio> first, and each other in this order.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "models/files/image_pixels.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// 1, 2, 4 or 8. From twice the result's size, the filter hides how the image was shrunk to that.
int shrinkage(const Box& box, ImageSize result) {
  const double spare = std::min(box.height / static_cast<double>(result.height),
                                box.width / static_cast<double>(result.width));
  int factor = 1;
  while (factor < 8 && spare >= 4 * factor) factor *= 2;
  return factor;
}

/// Whether the first marker in a scan's data, other than a restart, is the end of the image.
bool runs_to_its_end(std::string_view scan) {
  for (size_t at = 0; (at = scan.find('\xff', at)) < scan.size() - 1; at += 2) {
    const auto code = static_cast<uint8_t>(scan[at + 1]);
    if (code != 0 && (code < JPEG_RST0 || code > JPEG_RST0 + 7)) return code == JPEG_EOI;
  }
  return false;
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

  Cutout decode(std::string_view bytes, const CutoutRequest& request) {
    const ImageSize stored = read_header(bytes);
    const Orientation turn = orientation();
    Box box{0, 0, static_cast<double>(stored.width), static_cast<double>(stored.height)};
    if (request.choose) box = turn.to_stored(request.choose(turn.turned(stored)), stored);
    const ImageSize result = turn.turned(request.result);
    const int factor = request.may_shrink ? shrinkage(box, result) : 1;
    box = {box.left / factor, box.top / factor, box.width / factor, box.height / factor};
    jpeg_.scale_denom = factor;
    jpeg_.out_color_space = jpeg_.num_components == 4 ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&jpeg_);

    const ImageSize whole{jpeg_.output_height, jpeg_.output_width};
    PixelRegion region{0, 0, whole.width, whole.height};
    if (request.choose) region = go_to(region_for(box, whole, result));
    const TensorType type{DType::U8, {region.height, region.width, 3}};
    const bool fits = request.room && type.bytes() <= request.room.bytes() && turn.is_upright();
    const Tensor pixels = fits ? Tensor(type, request.room.memory()) : Tensor(type);
    read_rows(pixels);
    if (!request.known_intact) check_the_rest();
    return turn.to_upright({pixels, within(region, box)});
  }

  std::optional<ImageSize> plain_size(std::string_view bytes) {
    const ImageSize size = read_header(bytes);
    const bool baseline = jpeg_.progressive_mode == FALSE && jpeg_.arith_code == FALSE;
    const std::string_view scan = bytes.substr(bytes.size() - jpeg_.src->bytes_in_buffer);
    if (!baseline || jpeg_.jpeg_color_space != JCS_YCbCr || jpeg_.comps_in_scan != 3 ||
        !orientation().is_upright() || !runs_to_its_end(scan)) {
      return std::nullopt;
    }
    return size;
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

  ImageSize read_header(std::string_view bytes) {
    jpeg_mem_src(&jpeg_, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(&jpeg_, TRUE);
    const ImageSize size{jpeg_.image_height, jpeg_.image_width};
    expect_bearable(size);
    return size;
  }

  Orientation orientation() const {
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker; marker = marker->next) {
      const std::string_view data(reinterpret_cast<char*>(marker->data), marker->data_length);
      if (data.size() > 6 && data.starts_with("Exif"))
        return Orientation::from_exif(data.substr(6));
    }
    return {};
  }

  /// Returns the region as the library has widened it, to start on a whole block.
  PixelRegion go_to(const PixelRegion& region) {
    auto left = static_cast<JDIMENSION>(region.left);
    auto width = static_cast<JDIMENSION>(region.width);
    jpeg_crop_scanline(&jpeg_, &left, &width);
    jpeg_skip_scanlines(&jpeg_, region.top);
    return {left, region.top, width, region.height};
  }

  void read_rows(const Tensor& pixels) {
    const bool inks = jpeg_.num_components == 4;
    std::vector<uint8_t> cmyk(inks ? size_t{4} * jpeg_.output_width : 0);
    for (int64_t y = 0; y < pixels.shape()[0]; ++y) {
      uint8_t* rgb = image_row(pixels, y);
      uint8_t* row = inks ? cmyk.data() : rgb;
      jpeg_read_scanlines(&jpeg_, &row, 1);
      // JPEG files store inks inverted, so a colour is the product of what each lets through.
      for (size_t x = 0; x < cmyk.size(); x += 4) {
        for (size_t c = 0; c < 3; ++c) *rgb++ = (cmyk[x + c] * cmyk[x + 3] + 127) / 255;
      }
    }
  }

  /// Whether a file is readable must not depend on the box. The library decodes the data of the
  /// rows that it skips, unless they are the last.
  void check_the_rest() {
    if (jpeg_.output_scanline == jpeg_.output_height) return;
    jpeg_skip_scanlines(&jpeg_, jpeg_.output_height - jpeg_.output_scanline - 1);
    read_rows(Tensor({DType::U8, {1, jpeg_.output_width, 3}}));
  }

  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{.progress_monitor = count_scans};
  jpeg_decompress_struct jpeg_{};
};

}  // namespace

Cutout decode_jpeg(std::string_view bytes, const CutoutRequest& request) {
  return JpegDecoder().decode(bytes, request);
}

std::optional<ImageSize> plain_jpeg_size(std::string_view bytes) {
  try {
    return JpegDecoder().plain_size(bytes);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace netlap
