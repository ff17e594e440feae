#pragma once

#include <cstdint>

namespace netlap {

/// Who decodes the JPEG files that a GPU could. The two decoders round differently.
enum class JpegDecoding : uint8_t {
  Cpu,
  /// The GPU takes a share of the files. Which of the two gets a file depends on timing, so a run
  /// cannot be repeated bit for bit.
  Shared,
  Gpu,
};

struct LoaderOptions {
  int workers = 0;  ///< threads that read and decode; 0 means `default_workers`
  JpegDecoding decoding = JpegDecoding::Cpu;
};

}  // namespace netlap
