#include "models/audio/resample.h"

#include <soxr.h>

#include <array>

#include "models/audio/audio_library.h"
#include "runtime/tensor/shape.h"

namespace netlap {
namespace {

struct Library {
  decltype(&soxr_quality_spec) quality = find<decltype(soxr_quality_spec)>("soxr_quality_spec");
  decltype(&soxr_create) create = find<decltype(soxr_create)>("soxr_create");
  decltype(&soxr_process) process = find<decltype(soxr_process)>("soxr_process");
  decltype(&soxr_delete) destroy = find<decltype(soxr_delete)>("soxr_delete");

  template <class Function>
  static Function* find(const char* name) {
    return find_in_audio_library<Function>("libsoxr.so.0", "libsoxr0", name);
  }
};

const Library& library() {
  static const Library loaded;
  return loaded;
}

void check(soxr_error_t error) {
  if (error != nullptr) fail("cannot resample: {}", error);
}

}  // namespace

Resampler::Resampler(int64_t from, int64_t to) : from_(from), to_(to) {
  if (from == to) return;
  soxr_error_t error = nullptr;
  const soxr_quality_spec_t quality = library().quality(SOXR_HQ, SOXR_ROLLOFF_NONE);
  soxr_t filter = library().create(static_cast<double>(from), static_cast<double>(to), 1, &error,
                                   nullptr, &quality, nullptr);
  check(error);
  filter_.reset(filter, library().destroy);
}

void Resampler::append(std::span<const float> samples) {
  appended_ += std::ssize(samples);
  if (!filter_) {
    result_.insert(result_.end(), samples.begin(), samples.end());
  } else if (!samples.empty()) {
    convert(samples);
  }
}

std::vector<float> Resampler::finish() && {
  if (filter_) convert({});
  result_.resize(ceil_div(appended_ * to_, from_));
  return std::move(result_);
}

void Resampler::convert(std::span<const float> samples) {
  std::array<float, 4096> block{};
  const bool flushes = samples.data() == nullptr;
  for (size_t made = 1; flushes ? made > 0 : !samples.empty();) {
    size_t used = 0;
    check(library().process(filter_.get(), samples.data(), samples.size(), &used, block.data(),
                            block.size(), &made));
    result_.insert(result_.end(), block.begin(), block.begin() + made);
    samples = samples.subspan(used);
  }
}

}  // namespace netlap
