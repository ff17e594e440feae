// Operators on a detector's lists of boxes.
#include <cmath>

#include "models/onnx/padding/masks.h"
#include "models/onnx/suppression.h"

namespace netlap::onnx {
namespace {

Items non_max_suppression(Padder& p, const Site& op) {
  Builder& b = p.builder();
  Padded boxes = operand(p, op, 0);
  Padded scores = operand(p, op, 1);
  if (boxes.rank() != 3 || scores.rank() != 3) Padder::refuse(op.items());
  for (const Item& setting : std::span(op.items()).subspan(2)) {
    if (setting.dynamic) Padder::refuse(setting);
  }
  unify(p, {{&boxes, 0}, {&scores, 0}});
  unify(p, {{&boxes, 1}, {&scores, 2}});
  Padder::fixed(boxes.shape[2]);
  const auto [rows, count] =
      suppress(b, op, boxes.value, masked(p, scores, all_axes(3), -HUGE_VAL));
  const int64_t room = b.shape(rows)[0];
  if (room == 0) return rows;
  const Size kept = p.measure(count, room);
  return p.padded(p.resized(rows, 0, std::min(p.capacity(kept), room)), {kept, 3});
}

Items roi_align(Padder& p, const Site& op) {
  Padded regions = operand(p, op, 1);
  Padded images = operand(p, op, 2);
  if (regions.rank() != 2 || images.rank() != 1) Padder::refuse(op.items());
  Padder::fixed(regions.shape[1]);
  const Size count = unify(p, {{&regions, 0}, {&images, 0}});
  const Value y =
      import_as_usual(op, {{}, masked(p, regions, {0}, 0), masked(p, images, {0}, 0)})[0].tensor;
  Sizes shape = to_sizes(p.builder().shape(y));
  shape[0] = count;
  return p.padded(y, shape);
}

}  // namespace

Rules region_rules() {
  return {{"NonMaxSuppression", non_max_suppression}, {"RoiAlign", roi_align}};
}

}  // namespace netlap::onnx
