#include "models/data/jpeg_lane.h"

#include "models/data/array_dataset.h"

namespace netlap {
namespace {

/// Holds a photo of 44 million pixels. Larger ones are left to the CPU, which can shrink them.
constexpr int64_t kScratchBytes = 128 << 20;

int64_t pitch_of(const PixelRegion& region) { return round_up(3 * region.width, 64); }
int64_t bytes_of(const PixelRegion& region) {
  return round_up(pitch_of(region) * region.height, 256);
}

}  // namespace

JpegLane::JpegLane(const ImageFiles& files, std::shared_ptr<SideQueue> queue, JpegHardware hardware)
    : files_(files),
      hardware_(hardware),
      queue_(std::move(queue)),
      decoder_(queue_->open_jpeg_decoder(hardware)),
      scratch_(queue_->allocate(kScratchBytes)) {}

std::vector<int64_t> JpegLane::decode(std::span<const BatchRow> rows, const Tensor& batch) {
  std::vector<int64_t> left;
  std::vector<Pending> group;
  int64_t used = 0;
  const auto flush = [&] {
    if (!group.empty() && !decode_together(group, batch)) {
      for (const Pending& pending : group) left.push_back(pending.row.row);
    }
    group.clear();
    used = 0;
  };
  for (const BatchRow& row : rows) {
    std::optional<ImageFiles::Encoded> file =
        files_.encoded(row.index, row.variation, !has_own_engines());
    if (!file || bytes_of(file->region) > kScratchBytes || !decoder_->takes(file->bytes)) {
      left.push_back(row.row);
      continue;
    }
    if (used + bytes_of(file->region) > kScratchBytes) flush();
    used += bytes_of(file->region);
    group.push_back({row, *std::move(file)});
  }
  flush();
  return left;
}

bool JpegLane::decode_together(std::span<const Pending> group, const Tensor& batch) {
  std::vector<JpegPart> parts;
  std::vector<ImageCut> cuts;
  std::byte* pixels = scratch_.get();
  for (const auto& [row, file] : group) {
    const PixelRegion& region = file.region;
    parts.push_back({file.bytes, region, pixels, pitch_of(region)});
    ImageCut& cut = cuts.emplace_back(
        ImageFiles::cut_of(pixels, {region.height, region.width}, file.box, row.variation));
    cut.pitch = static_cast<int>(pitch_of(region));
    cut.result = row_of(batch, row.row).data();
    pixels += bytes_of(region);
  }
  const bool decoded = decoder_->decode(parts);
  if (decoded) queue_->resample(files_.resampling(), cuts);
  queue_->synchronize();
  return decoded;
}

}  // namespace netlap
