#include "models/train/checkpoint.h"

#include <charconv>

#include "models/files/file_kind.h"
#include "models/files/safetensors.h"
#include "runtime/base/file.h"
#include "runtime/base/hash.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

using Metadata = std::map<std::string, std::string>;

constexpr const char* kFormat = "netlap-checkpoint";
constexpr int64_t kVersion = 1;

/// What gives a position its meaning.
Metadata describe(const BatchOrder& order) {
  return {{"batch", std::to_string(order.global_size())},
          {"data_samples", std::to_string(order.data().size())},
          {"seed", std::to_string(order.batching().seed)},
          {"shuffle", order.batching().shuffle ? "on" : "off"}};
}

std::string digest_of(const LazyTensors& tensors) {
  return digest(
      join(tensors, "", [](const auto& entry) { return digest(bytes_of(entry.second.fetch())); }));
}

class Fields {
 public:
  Fields(Metadata metadata, std::string name)
      : metadata_(std::move(metadata)), name_(std::move(name)) {}

  const std::string& text(const std::string& key) const {
    const auto found = metadata_.find(key);
    if (found == metadata_.end()) fail("{} is not a checkpoint: it has no \"{}\"", name_, key);
    return found->second;
  }

  template <class T>
  T number(const std::string& key) const {
    const std::string& digits = text(key);
    const char* end = digits.data() + digits.size();
    T value{};
    const auto [stop, error] = std::from_chars(digits.data(), end, value);
    if (error != std::errc() || stop != end || (std::is_integral_v<T> && value < 0)) {
      fail("{} is damaged: its \"{}\" is \"{}\"", name_, key, digits);
    }
    return value;
  }

  /// For the fields that release 1 did not write.
  int64_t count_or(const std::string& key, int64_t absent) const {
    return metadata_.contains(key) ? number<int64_t>(key) : absent;
  }

 private:
  Metadata metadata_;
  std::string name_;
};

/// The position that lies as far into the same epoch, where epochs have another length.
int64_t rescaled(int64_t position, int64_t old_length, int64_t new_length) {
  if (old_length == new_length) return position;
  const double share = static_cast<double>(position % old_length) / static_cast<double>(old_length);
  return position / old_length * new_length + static_cast<int64_t>(share * new_length);
}

}  // namespace

fs::path checkpoint_file(const fs::path& folder) { return folder / "checkpoint.safetensors"; }

void prepare_checkpoint_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("cannot make the folder {}: {}", folder.string(), error.message());
  check_writable(checkpoint_file(folder));
}

void save_checkpoint(const fs::path& folder, const Checkpoint& checkpoint,
                     const BatchOrder& order) {
  const Progress& progress = checkpoint.progress;
  Metadata metadata = describe(order);
  metadata.insert({{"format", kFormat},
                   {"version", std::to_string(kVersion)},
                   {"digest", digest_of(checkpoint.state)},
                   {"position", std::to_string(progress.position)},
                   {"epoch_samples", std::to_string(progress.samples)},
                   {"epoch_loss_sum", fmt::format("{}", progress.loss_sum)},
                   {"epoch_skipped_steps", std::to_string(progress.skipped_steps)},
                   {"epoch_unreadable_samples", std::to_string(progress.unreadable_samples)},
                   {"epoch_batches", std::to_string(order.batches_an_epoch())},
                   {"met_bad_samples", checkpoint.met_bad_samples ? "1" : "0"}});
  if (!checkpoint.classes.empty()) metadata["classes"] = checkpoint.classes;
  if (!checkpoint.image_options.empty()) metadata["image_options"] = checkpoint.image_options;
  prepare_checkpoint_folder(folder);
  write_safetensors(checkpoint_file(folder), {checkpoint.state, std::move(metadata)});
}

Checkpoint load_checkpoint(const fs::path& folder, const BatchOrder& order) {
  const std::string name = checkpoint_file(folder).string();
  LazySafetensors content = open_safetensors(name);
  const std::string classes = content.metadata["classes"];
  const std::string image_options = content.metadata["image_options"];
  const Fields fields(std::move(content.metadata), name);
  if (fields.text("format") != kFormat) fail("{} is not a checkpoint of netlap's", name);
  if (const auto version = fields.number<int64_t>("version"); version != kVersion) {
    fail("{} has format version {}, but this netlap reads version {}", name, version, kVersion);
  }
  if (fields.text("digest") != digest_of(content.tensors)) {
    fail("{} is damaged: its tensors do not match their digest", name);
  }
  const bool met_bad_samples = fields.count_or("met_bad_samples", 0) != 0;
  const int64_t removed = fields.number<int64_t>("data_samples") - order.data().size();
  for (const auto& [key, value] : describe(order)) {
    if (fields.text(key) == value || (key == "data_samples" && met_bad_samples && removed > 0)) {
      continue;
    }
    const int ranks = order.batching().ranks;
    fail("cannot resume from {}: its {} is {}, but this run's is {}{}", name, key, fields.text(key),
         value, key == "batch" && ranks > 1 ? fmt::format(", over all {} ranks", ranks) : "");
  }
  if (removed > 0) {
    notice(fmt::format(
        "the data has lost {} samples since {}, so the rest of this epoch comes in another order",
        removed, name));
  }
  const int64_t batches = order.batches_an_epoch();
  const int64_t saved_batches = std::max<int64_t>(fields.count_or("epoch_batches", batches), 1);
  const auto position = fields.number<int64_t>("position");
  if (position / saved_batches > INT64_MAX / 2 / batches) {
    fail("{} is damaged: its \"position\" is {}", name, position);
  }
  return {std::move(content.tensors),
          {rescaled(position, saved_batches, batches), fields.number<int64_t>("epoch_samples"),
           fields.number<double>("epoch_loss_sum"), fields.number<int64_t>("epoch_skipped_steps"),
           fields.count_or("epoch_unreadable_samples", 0)},
          met_bad_samples,
          classes,
          image_options};
}

}  // namespace netlap
