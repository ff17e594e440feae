#pragma once

#include "ops/cuda/driver/side_stream.h"
#include "ops/launch/side_queue.h"

namespace netlap::cuda {

/// Throws a DeviceError if nvJPEG is missing, or cannot use that hardware.
std::unique_ptr<DeviceJpegDecoder> open_nvjpeg(const SideStream& stream, JpegHardware hardware);

}  // namespace netlap::cuda
