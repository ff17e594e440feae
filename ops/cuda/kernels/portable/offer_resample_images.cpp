#include <bit>

#include "ops/cuda/codegen/own_kernel.h"
#include "ops/primitives/resample_images.h"
#include "runtime/base/text.h"

namespace netlap::cuda {

void offer_resample_images(const Call& call, const Target& /*target*/,
                           std::vector<OwnKernel>& kernels) {
  const auto* op = call.op.as<ResampleImages>();
  if (op == nullptr) return;
  constexpr int kThreads = 256;
  const auto exactly = [](float value) {
    return fmt::format("from_bits<float>({}u)", std::bit_cast<uint32_t>(value));
  };
  std::string levels;
  for (size_t c = 0; c < 3; ++c) {
    levels += fmt::format("c == {} ? value * {} + {} : ", c, exactly(1 / (255 * op->deviation[c])),
                          exactly(-op->mean[c] / op->deviation[c]));
  }
  // The text is the same for any number of images.
  const Stage stage{.name = "resample_images",
                    .body = fmt::format(
                        "netlap::resample::pixel<{}, {}, {}, {}, {}>((const netlap::ImageCut*)in0,"
                        " [](int c, float value) {{ return {}({}0.0f); }});\n",
                        name_of(op->dtype), op->channels, op->height, op->width, op->channels_last,
                        is_float(op->dtype) ? "" : "roundf", levels),
                    .blocks = call.inputs[0].shape[0] * ceil_div(op->height * op->width, kThreads),
                    .threads = kThreads,
                    .includes = {"image_cut.h", "resample_images.cuh"}};
  kernels.push_back({.name = "plain", .stages = {stage}, .plain = true});
}

}  // namespace netlap::cuda
