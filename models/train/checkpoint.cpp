#include "models/train/checkpoint.h"

#include <charconv>

#include "models/files/safetensors.h"
#include "runtime/base/file.h"
#include "runtime/base/hash.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

using Metadata = std::map<std::string, std::string>;

constexpr const char* kFormat = "netlap-checkpoint";
constexpr int64_t kVersion = 1;

/// What gives a position its meaning.
Metadata describe(const BatchOrder& order) {
  return {{"batch", std::to_string(order.batching().size)},
          {"data_samples", std::to_string(order.data().size())},
          {"seed", std::to_string(order.batching().seed)},
          {"shuffle", order.batching().shuffle ? "on" : "off"}};
}

std::string digest_of(const NamedTensors& tensors) {
  return digest(join(tensors, "", [](const auto& entry) {
    return digest(entry.second.data(), entry.second.bytes());
  }));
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

 private:
  Metadata metadata_;
  std::string name_;
};

}  // namespace

fs::path checkpoint_file(const fs::path& folder) { return folder / "checkpoint.safetensors"; }

void prepare_checkpoint_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("cannot make the folder {}: {}", folder.string(), error.message());
  check_writable(checkpoint_file(folder));
}

void save_checkpoint(const fs::path& folder, Checkpoint checkpoint, const BatchOrder& order) {
  const Progress& progress = checkpoint.progress;
  Metadata metadata = describe(order);
  metadata.insert({{"format", kFormat},
                   {"version", std::to_string(kVersion)},
                   {"digest", digest_of(checkpoint.state)},
                   {"position", std::to_string(progress.position)},
                   {"epoch_samples", std::to_string(progress.samples)},
                   {"epoch_loss_sum", fmt::format("{}", progress.loss_sum)},
                   {"epoch_skipped_steps", std::to_string(progress.skipped_steps)}});
  prepare_checkpoint_folder(folder);
  write_safetensors(checkpoint_file(folder), {std::move(checkpoint.state), std::move(metadata)});
}

Checkpoint load_checkpoint(const fs::path& folder, const BatchOrder& order) {
  const std::string name = checkpoint_file(folder).string();
  Safetensors content = read_safetensors(name);
  const Fields fields(std::move(content.metadata), name);
  if (fields.text("format") != kFormat) fail("{} is not a checkpoint of netlap's", name);
  if (const auto version = fields.number<int64_t>("version"); version != kVersion) {
    fail("{} has format version {}, but this netlap reads version {}", name, version, kVersion);
  }
  if (fields.text("digest") != digest_of(content.tensors)) {
    fail("{} is damaged: its tensors do not match their digest", name);
  }
  for (const auto& [key, value] : describe(order)) {
    if (fields.text(key) == value) continue;
    fail("cannot resume from {}: its {} is {}, but this run's is {}", name, key, fields.text(key),
         value);
  }
  return {std::move(content.tensors),
          {fields.number<int64_t>("position"), fields.number<int64_t>("epoch_samples"),
           fields.number<double>("epoch_loss_sum"), fields.number<int64_t>("epoch_skipped_steps")}};
}

}  // namespace netlap
