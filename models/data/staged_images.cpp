#include "models/data/staged_images.h"

#include <cstring>
#include <utility>

#include "models/data/array_dataset.h"

namespace netlap {

int64_t StagedImages::bytes_for(const ImageFiles& files, int64_t rows) {
  // RGB values at twice the result's height and width. More would be a larger upload than the
  // result itself in FP32.
  const ResampleImages& op = files.resampling();
  return rows * std::max(op.height * op.width * 2 * 2 * 3, op.type().bytes());
}

StagedImages::StagedImages(const ImageFiles& files, Device& device, int64_t rows)
    : files_(files),
      pinned_({DType::U8, {rows, bytes_for(files, 1)}},
              device.allocate_pinned(bytes_for(files, rows))),
      cells_(rows) {}

void StagedImages::decode(const BatchRow& row) {
  const Tensor room = row_of(pinned_, row.row);
  const Cutout cutout = files_.cutout(row.index, row.variation, room);
  const bool fits = cutout.pixels.bytes() <= room.bytes();
  const Tensor content = fits ? cutout.pixels : files_.resampled(cutout, row.variation);
  if (content.data() != room.data()) std::memcpy(room.data(), content.data(), content.bytes());
  Cell& cell = cells_[row.row] = {content.bytes()};
  if (!fits) return;
  const ImageSize size{content.shape()[0], content.shape()[1]};
  cell.cut = ImageFiles::cut_of(nullptr, size, cutout.box, row.variation);
}

void StagedImages::upload(SideQueue& queue, std::byte* scratch, const Tensor& batch) {
  std::vector<ImageCut> cuts;
  for (int64_t row = 0; row < std::ssize(cells_); ++row) {
    const Cell cell = std::exchange(cells_[row], {});
    if (cell.bytes == 0) continue;
    std::byte* result = row_of(batch, row).data();
    queue.copy(cell.cut ? scratch : result, row_of(pinned_, row).data(), cell.bytes);
    if (!cell.cut) continue;
    cuts.push_back(*cell.cut);
    cuts.back().pixels = scratch;
    cuts.back().result = result;
    scratch += pinned_.shape()[1];
  }
  queue.resample(files_.resampling(), cuts);
}

}  // namespace netlap
