#include "models/data/audio_manifest.h"

#include <algorithm>

#include "models/audio/audio_file.h"
#include "models/data/manifest_rows.h"
#include "models/data/unreadable.h"
#include "runtime/base/file.h"
#include "runtime/base/notice.h"
#include "runtime/base/planned_outputs.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostBuckets = 8;
/// A clip starts a new bucket if it is shorter than this share of the last one's length.
constexpr double kLeastFill = 0.75;

struct Clip {
  fs::path file;
  int64_t length = 0;
  std::vector<int64_t> labels;
  int bucket = 0;
  std::string failure;  ///< why it cannot be opened, if it cannot
};

struct Bucket {
  int64_t length = 0;
  int64_t labels = 1;
};

class AudioManifest : public Dataset {
 public:
  AudioManifest(std::vector<Clip> clips, std::vector<Signature> inputs, AudioOptions audio)
      : clips_(std::move(clips)), inputs_(std::move(inputs)), audio_(audio) {
    const int64_t fixed = inputs_[0].shape ? inputs_[0].shape->back().size.value_or(0) : 0;
    std::vector<Clip*> by_length;
    for (Clip& clip : clips_) by_length.push_back(&clip);
    std::ranges::stable_sort(by_length, std::greater(), &Clip::length);
    if (const Clip& longest = *by_length[0]; fixed > 0 && longest.length > fixed) {
      fail("{} has {} samples, but input \"{}\" takes {}", longest.file.string(), longest.length,
           inputs_[0].name, fixed);
    }
    buckets_.push_back({std::max(fixed, by_length[0]->length)});
    for (Clip* clip : by_length) {
      const double fill =
          static_cast<double>(clip->length) / static_cast<double>(buckets_.back().length);
      if (fixed == 0 && clip->failure.empty() && fill < kLeastFill &&
          buckets_.size() < kMostBuckets) {
        buckets_.push_back({clip->length});
      }
      clip->bucket = static_cast<int>(buckets_.size()) - 1;
      buckets_.back().labels = std::max(buckets_.back().labels, std::ssize(clip->labels));
    }
  }

  int64_t size() const override { return std::ssize(clips_); }
  int bucket_count() const override { return static_cast<int>(buckets_.size()); }
  int bucket_of(int64_t index) const override { return clips_[index].bucket; }

  BatchTypes sample_types(int bucket) const override {
    BatchTypes types = {{kTarget, {DType::I64, {buckets_[bucket].labels}}},
                        {kTargetLength, {DType::I64, {}}},
                        {kInputShare, {DType::F32, {}}}};
    for (const Signature& input : inputs_) {
      Shape shape(input.shape && input.shape->size() == 3 ? 2 : 1, 1);
      shape.back() = buckets_[bucket].length;
      types[input.name] = {input.dtype, shape};
    }
    return types;
  }

  NamedTensors sample(int64_t index, std::optional<uint64_t> /*variation*/) const override {
    const Clip& clip = clips_[index];
    const Bucket& bucket = buckets_[clip.bucket];
    if (!clip.failure.empty()) throw InputError(clip.failure);
    std::vector<float> samples = read_audio(clip.file, audio_.rate);
    if (std::ssize(samples) > bucket.length) {
      fail("{} has {} samples, but had {} when the run began", clip.file.string(), samples.size(),
           clip.length);
    }
    if (audio_.normalize) normalize_waveform(samples);
    const double share = static_cast<double>(clip.length) / static_cast<double>(bucket.length);
    NamedTensors tensors = {{inputs_[0].name, padded(std::move(samples), bucket.length)},
                            {kTarget, padded(clip.labels, bucket.labels)},
                            {kTargetLength, Tensor::of<int64_t>({}, {std::ssize(clip.labels)})},
                            {kInputShare, Tensor::full({DType::F32, {}}, share)}};
    if (inputs_.size() > 1) {
      tensors[inputs_[1].name] = padded(std::vector<uint8_t>(clip.length, 1), bucket.length);
    }
    return tensors;
  }

  std::string name_of(int64_t index) const override { return clips_[index].file.string(); }

 private:
  template <class T>
  static Tensor padded(std::vector<T> values, int64_t length) {
    values.resize(length);
    return Tensor::of<T>({length}, values);
  }

  std::vector<Clip> clips_;
  std::vector<Signature> inputs_;
  AudioOptions audio_;
  std::vector<Bucket> buckets_;
};

bool takes_waveform(const Signature& input) {
  if (!input.shape || input.shape->size() == 2) return true;
  return input.shape->size() == 3 && (*input.shape)[1].size.value_or(1) == 1;
}

}  // namespace

std::shared_ptr<const Dataset> open_audio_manifest(const fs::path& path,
                                                   const std::vector<Signature>& inputs,
                                                   const Vocabulary& vocabulary,
                                                   const AudioOptions& audio,
                                                   std::optional<int64_t> most_unreadable) {
  if (inputs.empty() || inputs.size() > 2 || !is_float(inputs[0].dtype) ||
      !std::ranges::all_of(inputs, takes_waveform)) {
    fail(
        "a manifest feeds a waveform [batch, samples] and perhaps its mask, but the model takes {}",
        join(inputs, ", ", [](const Signature& input) { return to_string(input); }));
  }
  const std::vector<ManifestRow> rows = parse_manifest(read_file(path), path.string());
  std::vector<Clip> clips;
  int64_t unreadable = 0;
  for (const ManifestRow& row : rows) {
    const auto in_row = [&](const InputError& error) {
      return fmt::format("{}, line {}: {}", path.string(), row.line, error.what());
    };
    Clip& clip = clips.emplace_back(Clip{path.parent_path() / row.file});
    PlannedOutputs::expect_spared(clip.file);
    try {
      clip.labels = vocabulary.encode(row.text);
    } catch (const InputError& error) {
      throw InputError(in_row(error));
    }
    try {
      clip.length = audio_length(clip.file, audio.rate);
    } catch (const InputError& error) {
      clip.failure = in_row(error);
      expect_few_unreadable(++unreadable, std::ssize(rows), most_unreadable, clip.failure);
    }
  }
  const auto silent = std::ranges::count_if(clips, [](const Clip& c) { return c.labels.empty(); });
  if (silent > 0) {
    notice(fmt::format("{}: {} of {} clips have no text", path.string(), silent, clips.size()));
  }
  return std::make_shared<AudioManifest>(std::move(clips), inputs, audio);
}

}  // namespace netlap
