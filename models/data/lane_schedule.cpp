#include "models/data/lane_schedule.h"

#include <algorithm>

namespace netlap {

void LaneSchedule::Rest::start(int64_t now) {
  constexpr int64_t kShortest = 8;
  if (now < until) return;
  length = std::max(2 * length, kShortest);
  until = now + length;
}

bool LaneSchedule::is_resting(size_t lane, int64_t now) const {
  return now < all_.until || now < lanes_[lane].rest.until;
}

void LaneSchedule::note_job(size_t lane, int64_t images, double seconds, int64_t now) {
  // A decoder's first job also allocates its buffers, and a small one says little.
  constexpr int64_t kFewestImages = 32;
  Lane& own = lanes_[lane];
  if (images < kFewestImages || ++own.jobs == 1) return;
  own.seconds_an_image = seconds / static_cast<double>(images);
  const auto is_far_faster = [&](const Lane& other) {
    return other.seconds_an_image > 0 && 2 * other.seconds_an_image < own.seconds_an_image &&
           now >= other.rest.until;
  };
  if (std::ranges::any_of(lanes_, is_far_faster)) own.rest.start(now);
}

}  // namespace netlap
