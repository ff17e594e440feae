#include "ops/primitives/suppression.h"

#include <algorithm>
#include <array>

#include "ops/cpu/offers.h"

namespace netlap::cpu {
namespace {

struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;
  float area;

  Box(const float* numbers, bool centered) {
    for (size_t axis = 0; axis < 2; ++axis) {
      const float first = numbers[axis];
      const float second = numbers[axis + 2];
      low[axis] = centered ? first - second / 2 : std::min(first, second);
      high[axis] = centered ? first + second / 2 : std::max(first, second);
    }
    area = (high[0] - low[0]) * (high[1] - low[1]);
  }
};

/// An array for each coordinate, so that a box is compared with several at once.
class KeptBoxes {
 public:
  int64_t size() const { return std::ssize(areas_); }

  void add(const Box& box) {
    for (size_t axis = 0; axis < 2; ++axis) {
      lows_[axis].push_back(box.low[axis]);
      highs_[axis].push_back(box.high[axis]);
    }
    areas_.push_back(box.area);
  }

  bool suppress(const Box& box, float most_overlap) const {
    constexpr int64_t kAtOnce = 64;
    for (int64_t first = 0; first < size(); first += kAtOnce) {
      int found = 0;
      for (int64_t i = first; i < std::min(first + kAtOnce, size()); ++i) {
        found += overlap(box, i) > most_overlap ? 1 : 0;
      }
      if (found > 0) return true;
    }
    return false;
  }

 private:
  float overlap(const Box& box, int64_t i) const {
    const auto shared = [&](size_t axis) {
      const float low = lows_[axis][i];
      const float high = highs_[axis][i];
      return std::min(box.high[axis], high) - std::max(box.low[axis], low);
    };
    const float common = shared(0) * shared(1);
    const float share = common / (box.area + areas_[i] - common);
    return std::min(shared(0), shared(1)) <= 0 ? 0 : share;
  }

  std::array<std::vector<float>, 2> lows_;
  std::array<std::vector<float>, 2> highs_;
  std::vector<float> areas_;
};

void run(const Call& call, const KernelArgs& args) {
  const NonMaxSuppression& op = *call.op.as<NonMaxSuppression>();
  const int64_t classes = call.inputs[1].shape[1];
  const int64_t count = call.inputs[1].shape[2];
  auto* const selected = static_cast<int64_t*>(args.outputs[0]);
  int64_t* next = selected;
  for (int64_t row = 0; row * count < call.inputs[1].count(); ++row) {
    const float* boxes = static_cast<const float*>(args.inputs[0]) + row / classes * count * 4;
    const float* scores = static_cast<const float*>(args.inputs[1]) + row * count;
    Shape order = all_axes(count);
    std::erase_if(order, [&](int64_t i) { return !(scores[i] > op.score_to_beat); });
    std::ranges::stable_sort(order, [&](int64_t i, int64_t j) { return scores[i] > scores[j]; });
    KeptBoxes kept;
    for (const int64_t i : order) {
      if (kept.size() >= op.most) break;
      const Box box(boxes + 4 * i, op.centered);
      if (kept.suppress(box, static_cast<float>(op.most_overlap))) continue;
      kept.add(box);
      next = std::ranges::copy(std::array{row / classes, row % classes, i}, next).out;
    }
  }
  std::fill(next, selected + call.outputs[0].count(), 0);
  *static_cast<int64_t*>(args.outputs[1]) = (next - selected) / 3;
}

}  // namespace

void offer_suppression(const Call& call, std::vector<Engine>& engines) {
  if (!call.op.as<NonMaxSuppression>()) return;
  engines.push_back(plain_engine([call](const KernelArgs& args) { run(call, args); }));
}

}  // namespace netlap::cpu
