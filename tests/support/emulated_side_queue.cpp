#include "tests/support/emulated_side_queue.h"

#include <cstring>
#include <mutex>
#include <utility>

#include "models/files/image.h"
#include "ops/launch/side_queue.h"
#include "runtime/base/error.h"

namespace netlap::test {
namespace {

class EmulatedDecoder final : public DeviceJpegDecoder {
 public:
  bool takes(std::string_view /*file*/) override { return true; }

  bool decode(std::span<const JpegPart> parts) override {
    try {
      for (const JpegPart& part : parts) write(decode_image(part.file, "a file"), part);
    } catch (const InputError&) {
      return false;
    }
    return true;
  }

 private:
  static void write(const Tensor& image, const JpegPart& part) {
    const PixelRegion& region = part.region;
    for (int64_t y = 0; y < region.height; ++y) {
      std::memcpy(static_cast<std::byte*>(part.pixels) + y * part.pitch,
                  image.data() + 3 * ((region.top + y) * image.shape()[1] + region.left),
                  3 * region.width);
    }
  }
};

class EmulatedQueue final : public SideQueue {
 public:
  explicit EmulatedQueue(Backend& backend) : backend_(backend) {}

  Memory allocate(int64_t bytes) override { return backend_.device().allocate(bytes); }

  void copy(void* to, const void* from, int64_t bytes) override {
    work_.emplace_back([=] { std::memcpy(to, from, bytes); });
  }

  void resample(const ResampleImages& op, std::span<const ImageCut> cuts) override {
    if (cuts.empty()) return;
    work_.emplace_back([this, op, held = std::vector(cuts.begin(), cuts.end())]() mutable {
      static std::mutex one_kernel;
      const std::scoped_lock lock(one_kernel);
      const Call call = resampling_call(op, std::ssize(held));
      backend_.engines(call).front().instantiate()->launch({.inputs = {held.data()}});
    });
  }

  void synchronize() override {
    for (const auto& work : std::exchange(work_, {})) work();
  }

  std::unique_ptr<DeviceJpegDecoder> open_jpeg_decoder(JpegHardware /*hardware*/) override {
    return std::make_unique<EmulatedDecoder>();
  }

 private:
  Backend& backend_;
  std::vector<std::function<void()>> work_;
};

class QueuedBackend final : public Backend {
 public:
  explicit QueuedBackend(std::shared_ptr<Backend> inner) : inner_(std::move(inner)) {}

  Device& device() override { return inner_->device(); }
  std::vector<Engine> engines(const Call& call) override { return inner_->engines(call); }
  std::shared_ptr<SideQueue> open_side_queue() override {
    return std::make_shared<EmulatedQueue>(*inner_);
  }

 private:
  std::shared_ptr<Backend> inner_;
};

}  // namespace

std::shared_ptr<Backend> with_side_queues(std::shared_ptr<Backend> emulated) {
  return std::make_shared<QueuedBackend>(std::move(emulated));
}

}  // namespace netlap::test
