#include "ops/cuda/libraries/nvjpeg_decoder.h"

#include <nvjpeg.h>

#include <vector>

#include "runtime/base/text.h"

#define NETLAP_NVJPEG(function, ...) \
  expect_success(NETLAP_IMPORT(nvjpeg, function)(__VA_ARGS__), #function)

namespace netlap::cuda {
namespace {

void expect_success(nvjpegStatus_t status, std::string_view what) {
  if (status == NVJPEG_STATUS_SUCCESS) return;
  fail_device("nvJPEG: {} failed with status {}", what, static_cast<int>(status));
}

const unsigned char* bytes_of(std::string_view file) {
  return reinterpret_cast<const unsigned char*>(file.data());
}

class NvjpegDecoder final : public DeviceJpegDecoder {
 public:
  NvjpegDecoder(const SideStream& stream, JpegHardware hardware)
      : stream_(stream), has_own_engines_(hardware == JpegHardware::Engines) {
    const SideStream::Use use(stream_.context());
    // libjpeg interpolates the chroma too.
    constexpr unsigned kFlags = NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION;
    nvjpegHandle_t handle = nullptr;
    NETLAP_NVJPEG(nvjpegCreateEx,
                  has_own_engines_ ? NVJPEG_BACKEND_HARDWARE : NVJPEG_BACKEND_GPU_HYBRID, nullptr,
                  nullptr, kFlags, &handle);
    handle_ = owned(handle, NETLAP_IMPORT(nvjpeg, nvjpegDestroy));
    // Each time that a buffer grows, freeing the old one waits for the whole device.
    constexpr size_t kGrowth = 16 << 20;
    NETLAP_NVJPEG(nvjpegSetDeviceMemoryPadding, kGrowth, handle);
    NETLAP_NVJPEG(nvjpegSetPinnedMemoryPadding, kGrowth, handle);
    nvjpegJpegState_t state = nullptr;
    NETLAP_NVJPEG(nvjpegJpegStateCreate, handle, &state);
    state_ = owned(state, NETLAP_IMPORT(nvjpeg, nvjpegJpegStateDestroy));
    nvjpegJpegStream_t header = nullptr;
    NETLAP_NVJPEG(nvjpegJpegStreamCreate, handle, &header);
    header_ = owned(header, NETLAP_IMPORT(nvjpeg, nvjpegJpegStreamDestroy));
    if (!has_own_engines_) return;
    // Whatever the sizes, this makes the engines keep their buffers in a pool.
    NETLAP_NVJPEG(nvjpegDecodeBatchedPreAllocate, handle, state, 64, 512, 512, NVJPEG_CSS_444,
                  NVJPEG_OUTPUT_RGBI);
  }

  bool takes(std::string_view file) override {
    const SideStream::Use use(stream_.context());
    int refusal = 1;
    return NETLAP_IMPORT(nvjpeg, nvjpegJpegStreamParseHeader)(handle_.get(), bytes_of(file),
                                                              file.size(), header_.get()) ==
               NVJPEG_STATUS_SUCCESS &&
           NETLAP_IMPORT(nvjpeg, nvjpegDecodeBatchedSupported)(handle_.get(), header_.get(),
                                                               &refusal) == NVJPEG_STATUS_SUCCESS &&
           refusal == 0;
  }

  bool decode(std::span<const JpegPart> parts) override {
    const SideStream::Use use(stream_.context());
    std::vector<const unsigned char*> files;
    std::vector<size_t> sizes;
    std::vector<nvjpegImage_t> images;
    std::vector<nvjpegDecodeParams_t> regions;
    for (const JpegPart& part : parts) {
      files.push_back(bytes_of(part.file));
      sizes.push_back(part.file.size());
      images.push_back(
          {{static_cast<unsigned char*>(part.pixels)}, {static_cast<size_t>(part.pitch)}});
      if (!has_own_engines_) continue;
      regions.push_back(parameters(regions.size()));
      NETLAP_NVJPEG(nvjpegDecodeParamsSetROI, regions.back(), part.region.left, part.region.top,
                    part.region.width, part.region.height);
    }
    // This also resets the state after a batch that failed.
    NETLAP_NVJPEG(nvjpegDecodeBatchedInitialize, handle_.get(), state_.get(), parts.size(), 1,
                  NVJPEG_OUTPUT_RGBI);
    if (!has_own_engines_) {
      return NETLAP_IMPORT(nvjpeg, nvjpegDecodeBatched)(handle_.get(), state_.get(), files.data(),
                                                        sizes.data(), images.data(),
                                                        stream_.get()) == NVJPEG_STATUS_SUCCESS;
    }
    return NETLAP_IMPORT(nvjpeg, nvjpegDecodeBatchedEx)(handle_.get(), state_.get(), files.data(),
                                                        sizes.data(), images.data(), regions.data(),
                                                        stream_.get()) == NVJPEG_STATUS_SUCCESS;
  }

 private:
  template <class Object>
  std::shared_ptr<Object> owned(Object* object, nvjpegStatus_t (*destroy)(Object*)) const {
    return {object, [destroy, context = stream_.context()](Object* old) {
              const SideStream::Use use(context);
              destroy(old);
            }};
  }

  nvjpegDecodeParams_t parameters(size_t index) {
    if (index == parameters_.size()) {
      nvjpegDecodeParams_t made = nullptr;
      NETLAP_NVJPEG(nvjpegDecodeParamsCreate, handle_.get(), &made);
      parameters_.push_back(owned(made, NETLAP_IMPORT(nvjpeg, nvjpegDecodeParamsDestroy)));
      NETLAP_NVJPEG(nvjpegDecodeParamsSetOutputFormat, made, NVJPEG_OUTPUT_RGBI);
    }
    return parameters_[index].get();
  }

  const SideStream& stream_;
  bool has_own_engines_;
  Owned<nvjpegHandle_t> handle_;
  Owned<nvjpegJpegState_t> state_;
  Owned<nvjpegJpegStream_t> header_;
  std::vector<Owned<nvjpegDecodeParams_t>> parameters_;
};

}  // namespace

std::unique_ptr<DeviceJpegDecoder> open_nvjpeg(const SideStream& stream, JpegHardware hardware) {
  return std::make_unique<NvjpegDecoder>(stream, hardware);
}

}  // namespace netlap::cuda
