#pragma once

#include "ops/cuda/driver/side_stream.h"
#include "ops/launch/side_queue.h"

namespace netlap::cuda {

/// nvJPEG on the card's JPEG engines, or if those cannot be used, on its multiprocessors.
std::unique_ptr<DeviceJpegDecoder> open_nvjpeg(const SideStream& stream, JpegHardware hardware);

}  // namespace netlap::cuda
