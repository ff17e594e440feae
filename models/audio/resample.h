#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

struct soxr;

namespace netlap {

/// Converts a sound to another sample rate with libsoxr, a block at a time. The result is flat up
/// to 91% of the lower Nyquist frequency, and has nothing above that frequency.
class Resampler {
 public:
  /// Throws an InputError if the rates differ and libsoxr is absent.
  Resampler(int64_t from, int64_t to);

  void append(std::span<const float> samples);
  /// How many samples have been appended.
  int64_t appended() const { return appended_; }
  /// The whole sound, in `ceil(appended() * to / from)` samples.
  std::vector<float> finish() &&;

 private:
  /// An empty span with no address asks for the samples that the filter still holds.
  void convert(std::span<const float> samples);

  int64_t from_;
  int64_t to_;
  std::shared_ptr<soxr> filter_;  ///< null if the rates are equal
  int64_t appended_ = 0;
  std::vector<float> result_;
};

}  // namespace netlap
