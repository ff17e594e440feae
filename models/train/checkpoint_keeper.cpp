#include "models/train/checkpoint_keeper.h"

#include <cstdlib>
#include <utility>

#include "runtime/base/hash.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

/// Empty if none can be made.
fs::path make_temporary_folder() {
  std::error_code error;
  std::string name = (fs::temp_directory_path(error) / "netlap-checkpoint-XXXXXX").string();
  return !error && mkdtemp(name.data()) != nullptr ? fs::path(name) : fs::path();
}

}  // namespace

CheckpointKeeper::CheckpointKeeper(Trainer& trainer, const BatchOrder& order, fs::path folder,
                                   const std::vector<std::string>& class_names,
                                   std::string image_options)
    : trainer_(trainer),
      order_(order),
      folder_(std::move(folder)),
      classes_(class_names.empty() ? "" : digest(join(class_names, "\n"))),
      image_options_(std::move(image_options)) {}

bool CheckpointKeeper::has_file() const {
  std::error_code ignored;
  return fs::exists(checkpoint_file(folder_), ignored);
}

Progress CheckpointKeeper::resume() {
  const Checkpoint checkpoint = load_checkpoint(folder_, order_);
  if (!checkpoint.classes.empty() && !classes_.empty() && checkpoint.classes != classes_) {
    fail("cannot resume from {}: it was trained on classes with other names", folder_.string());
  }
  if (!checkpoint.image_options.empty() && checkpoint.image_options != image_options_) {
    notice(
        fmt::format("the checkpoint's images were prepared with {}, and this run's are not; unless "
                    "you mean to change that, repeat its --image options",
                    checkpoint.image_options));
  }
  trainer_.restore_lazily(checkpoint.state);
  is_own_ = true;
  saved_position_ = checkpoint.progress.position;
  met_bad_samples_ = checkpoint.met_bad_samples;
  return checkpoint.progress;
}

void CheckpointKeeper::note_bad_samples() {
  if (!std::exchange(met_bad_samples_, true)) saved_position_.reset();
}

void CheckpointKeeper::write(const fs::path& folder, const Progress& progress) const {
  save_checkpoint(folder,
                  {trainer_.lazy_state(), progress, met_bad_samples_, classes_, image_options_},
                  order_);
}

void CheckpointKeeper::write_own(const Progress& progress) {
  const fs::path aside = checkpoint_file(folder_ / "previous");
  const bool displaces = !is_own_ && has_file();
  if (displaces) {
    prepare_checkpoint_folder(aside.parent_path());
    std::error_code error;
    fs::rename(checkpoint_file(folder_), aside, error);
    if (error) fail("cannot write {}: {}", aside.string(), error.message());
  }
  write(folder_, progress);
  is_own_ = true;
  saved_position_ = progress.position;
  if (displaces) notice(fmt::format("the earlier run's checkpoint is now {}", aside.string()));
}

void CheckpointKeeper::save(const Progress& progress) {
  trainer_.expect_finite_parameters();
  write_own(progress);
}

fs::path CheckpointKeeper::rescue(const Progress& progress, bool suspect) {
  if (saved_position_ == progress.position && has_file()) return folder_;
  trainer_.expect_finite_parameters();
  try {
    if (suspect && is_own_) {
      write(folder_ / "failed", progress);
      return folder_ / "failed";
    }
    write_own(progress);
    return folder_;
  } catch (const InputError& error) {
    const fs::path spare = make_temporary_folder();
    if (spare.empty()) throw;
    try {
      write(spare, progress);
    } catch (const InputError&) {
      std::error_code ignored;
      fs::remove(spare, ignored);
      fail("{}", error.what());
    }
    notice(error.what());
    return spare;
  }
}

}  // namespace netlap
