#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace netlap {

/// Decides which of a loader's JPEG lanes work. What a lane achieves depends on the step that runs
/// beside it: on an H200, the JPEG engines decode 64 files in 12 ms alone, and in 190 ms beside
/// ResNet-50. So lanes that do not help rest, for twice as long each time. Times are batch
/// positions.
class LaneSchedule {
 public:
  explicit LaneSchedule(size_t lanes = 0) : lanes_(lanes) {}

  bool is_resting(size_t lane, int64_t now) const;
  /// A lane rests if another takes less than half its time for an image.
  void note_job(size_t lane, int64_t images, double seconds, int64_t now);
  /// The caller had to wait for rows in a lane, so all lanes rest.
  void note_late(int64_t now) { all_.start(now); }

 private:
  struct Rest {
    int64_t until = 0;
    int64_t length = 0;

    void start(int64_t now);
  };

  struct Lane {
    Rest rest;
    int64_t jobs = 0;
    double seconds_an_image = 0;  ///< 0 until it is known
  };

  std::vector<Lane> lanes_;
  Rest all_;
};

}  // namespace netlap
