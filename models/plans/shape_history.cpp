#include "models/plans/shape_history.h"

#include <utility>

#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// A shape is promoted once it has had this many of the latest calls.
struct Recurrence {
  int64_t times;
  int64_t calls;
};
/// Up to four shapes that take turns are promoted soon, and up to sixteen in the end. A decoder
/// meets each length once a sequence, so it keeps its capacities.
constexpr Recurrence kFrequent = {8, 32};
constexpr Recurrence kSteady = {32, 512};
constexpr size_t kPaddedShapes = 16;

Shape all_sizes(const Request& request) {
  Shape sizes;
  for (const auto& [name, value] : request.inputs) {
    sizes.insert(sizes.end(), value.shape().begin(), value.shape().end());
  }
  return sizes;
}

void remember(std::deque<Shape>& calls, const Request& request, size_t most) {
  calls.push_front(all_sizes(request));
  if (calls.size() > most) calls.pop_back();
}

}  // namespace

ShapeHistory::ShapeHistory(const Network& network) {
  for (const auto* declared : {&network.inputs(), &network.optional_inputs()}) {
    for (const Signature& input : *declared) {
      std::vector<Axis>& axes = inputs_[input.name];
      for (const Dimension& axis : input.shape.value_or(std::vector<Dimension>())) {
        axes.push_back({.is_dynamic = !axis.size});
      }
    }
  }
}

void ShapeHistory::record(const Request& request) {
  for (const auto& [name, value] : request.inputs) {
    std::vector<Axis>& axes = inputs_.at(name);
    axes.resize(std::max(axes.size(), value.shape().size()));
    for (int64_t i = 0; i < value.rank(); ++i) {
      const int64_t size = value.shape()[i];
      if (size < 2) continue;
      axes[i].varies |= axes[i].size != 0 && axes[i].size != size;
      axes[i].size = size;
      explain(name, i, axes[i]);
    }
  }
  remember(recent_, request, kSteady.calls);
  carries_ = !request.interface.carried.empty();
}

void ShapeHistory::note_padded(const Request& request) {
  take_padded(request);
  remember(padded_, request, kPaddedShapes);
}

bool ShapeHistory::take_padded(const Request& request) {
  return std::erase(padded_, all_sizes(request)) > 0;
}

bool ShapeHistory::recurs() const {
  const auto reaches = [&](Recurrence least) {
    const auto end = recent_.begin() + std::min(least.calls, std::ssize(recent_));
    return std::count(recent_.begin(), end, recent_.front()) >= least.times;
  };
  return reaches(kFrequent) || (!carries_ && reaches(kSteady));
}

onnx::InputAxes ShapeHistory::free_axes(const Request& request, bool expects_lengths) const {
  onnx::InputAxes found;
  for (const auto& [name, value] : request.inputs) {
    const bool stays = request.holds(name) && !request.interface.carried.contains(name);
    for (int64_t i = 0; i < value.rank(); ++i) {
      const Axis& axis = inputs_.at(name)[i];
      const bool is_length = expects_lengths && !stays && (i > 0 || value.rank() == 1);
      if (axis.is_dynamic && !axis.is_refused && value.shape()[i] > 1 &&
          (axis.varies || is_length)) {
        found.emplace(name, i);
      }
    }
  }
  return found;
}

void ShapeHistory::refuse(const onnx::Refusal& refusal) {
  for (const auto& [input, index] : refusal.axes) {
    Axis& axis = inputs_.at(input)[index];
    axis.is_refused = true;
    axis.reason = refusal.reason;
    explain(input, index, axis);
  }
}

void ShapeHistory::explain(const std::string& input, int64_t index, Axis& axis) {
  if (!axis.varies || axis.reason.empty() || std::exchange(has_explained_, true)) return;
  notice(fmt::format("each size of axis {} of \"{}\" needs a plan of its own: {}", index, input,
                     axis.reason));
}

}  // namespace netlap
