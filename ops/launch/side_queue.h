#pragma once

#include <span>
#include <string_view>

#include "ops/launch/call.h"
#include "ops/primitives/resample_images.h"

namespace netlap {

/// Whole pixels of an image.
struct PixelRegion {
  int64_t left = 0;
  int64_t top = 0;
  int64_t width = 0;
  int64_t height = 0;
};

/// A part of a JPEG file, and the device memory that is to hold its RGB values.
struct JpegPart {
  std::string_view file;
  PixelRegion region;
  void* pixels = nullptr;
  int64_t pitch = 0;
};

/// What a GPU decodes on. Its multiprocessors are taken from a running step, and decode whole
/// images only. Not every card has engines.
enum class JpegHardware : uint8_t { Multiprocessors, Engines };

/// Decodes on a device, as part of a SideQueue's work.
class DeviceJpegDecoder {
 public:
  virtual ~DeviceJpegDecoder() = default;

  /// Looks at the header only.
  virtual bool takes(std::string_view file) = 0;
  /// Enqueues the work, or returns false if any of the files is refused. Damage to a file's
  /// compressed data may go unnoticed. The queue must be idle, since on an H100 the engines write
  /// at once, whatever is ahead in it. The files must last until it is idle again.
  virtual bool decode(std::span<const JpegPart> parts) = 0;
};

/// An in-order queue whose work runs beside that of the device's own queue, and never waits for it.
/// It is for one thread at a time, which may be any. Failures throw DeviceError.
class SideQueue {
 public:
  virtual ~SideQueue() = default;

  virtual Memory allocate(int64_t bytes) = 0;
  /// As `Device::copy`.
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  /// The cuts themselves are in host memory, and may be reused on return.
  virtual void resample(const ResampleImages& op, std::span<const ImageCut> cuts) = 0;
  /// The thread sleeps meanwhile.
  virtual void synchronize() = 0;

  /// Throws a DeviceError that says why there is none. It must not outlive the queue.
  virtual std::unique_ptr<DeviceJpegDecoder> open_jpeg_decoder(JpegHardware hardware) = 0;
};

/// What a queue launches for `resample`.
inline Call resampling_call(const ResampleImages& op, int64_t images) {
  return {op, {View::dense({DType::U8, {images, sizeof(ImageCut)}}, {0, 1})}, {}};
}

}  // namespace netlap
