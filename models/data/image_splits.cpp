#include "models/data/image_splits.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <span>

#include "models/data/image_folder.h"
#include "models/files/file_kind.h"
#include "models/files/image.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

using Names = std::vector<std::string>;
using Words = std::span<const std::string_view>;

// Each in order of preference.
constexpr auto kTrainingWords = std::to_array<std::string_view>({"train", "training"});
constexpr auto kValidationWords = std::to_array<std::string_view>(
    {"val", "valid", "validation", "dev", "eval", "test", "testing"});
/// What else the name of a split may hold without saying anything about its images.
constexpr auto kFillerWords =
    std::to_array<std::string_view>({"set", "data", "dataset", "images", "imgs", "split"});

/// The words of "seg_train", "TrainingSet" or "val2017", in lower case.
Names words_in(const std::string& name) {
  Names words(1);
  unsigned char previous = 0;
  for (const unsigned char c : name) {
    const bool is_letter = std::isalpha(c) || c >= 0x80;
    if (!is_letter || (std::isupper(c) && std::islower(previous))) words.emplace_back();
    if (is_letter) words.back() += static_cast<char>(std::tolower(c));
    previous = c;
  }
  std::erase(words, "");
  return words;
}

/// Whether the word is in the name, as in "train_station", or with `alone` all that the name says.
bool has_word(const std::string& name, std::string_view word, bool alone) {
  Names words = words_in(name);
  for (const std::string_view filler : kFillerWords) {
    std::erase(words, filler);
    std::ranges::replace(words, std::string(word) + std::string(filler), std::string(word));
  }
  return std::ranges::count(words, word) > 0 && (!alone || words.size() == 1);
}

bool has_any(const std::string& name, Words words, bool alone) {
  return std::ranges::any_of(words, [&](auto word) { return has_word(name, word, alone); });
}

/// Classes can be called "train", or "steam train" and "freight train". Splits come in two kinds.
bool are_named_as_splits(const Names& names) {
  const auto count = [&](Words words, bool alone) {
    return std::ranges::count_if(names, [&](auto& name) { return has_any(name, words, alone); });
  };
  const auto most = [&](int64_t part) { return part >= 2 && 2 * part > std::ssize(names); };
  const int64_t training = count(kTrainingWords, false);
  const int64_t validation = count(kValidationWords, false);
  return (training > 0 && validation > 0 && most(training + validation)) ||
         most(count(kTrainingWords, true) + count(kValidationWords, true));
}

bool has_own_images(const fs::path& folder) {
  return std::ranges::any_of(fs::directory_iterator(folder), [](const fs::directory_entry& entry) {
    return is_image_file(entry) && !entry.path().filename().string().starts_with('.');
  });
}

/// Unpacking an archive often adds a level, as in "seg_train/seg_train/forest".
fs::path unwrapped(const fs::path& folder) {
  const Names names = list_classes(folder);
  if (names.size() != 1) return folder;
  const fs::path inner = folder / names[0];
  const bool wraps = !has_own_images(inner) && list_classes(inner).size() > 1;
  return wraps ? inner : folder;
}

/// The subfolders of one folder, and theirs.
class Layout {
 public:
  explicit Layout(fs::path folder) : folder_(std::move(folder)), names_(list_classes(folder_)) {
    std::map<std::string, int> counts;
    for (const std::string& name : names_) {
      const Names& inner = inner_[name] = list_classes(folder_ / name);
      for (const std::string& each : inner) ++counts[each];
    }
    for (const auto& [name, count] : counts) {
      if (count >= 2 && 2 * count > std::ssize(names_)) shared_.push_back(name);
    }
  }

  ImageSplits splits(int64_t scored) const {
    const bool named = are_named_as_splits(names_);
    const bool repeats = shared_.size() > 1;
    // "train_station" is a split only if something else says that these are splits.
    const bool alone = !named && !(repeats && scored != std::ssize(names_));
    if (const fs::path training = find_training(alone); !training.empty()) {
      return {unwrapped(training), find_validation(unwrapped(training))};
    }
    if (repeats && are_named_as_splits(shared_)) {
      reject(fmt::format("each hold {}, which look like splits", quoted(shared_)));
    }
    if (named) reject("look like splits, but none is for training and has a subfolder a class");
    if (!repeats) return {folder_};
    const std::string cause = fmt::format("hold the same subfolders, {}", quoted(shared_));
    if (scored != std::ssize(names_) || scored == std::ssize(shared_)) {
      reject(cause + ", so they look like splits and not like classes");
    }
    notice(fmt::format("{} {}, but are taken for the classes, since the model scores {}", subject(),
                       cause, scored));
    return {folder_};
  }

 private:
  static std::string quoted(const Names& names) {
    constexpr size_t kMostNamed = 4;
    const auto shown = std::span(names).first(std::min(names.size(), kMostNamed));
    return join(shown, ", ", [](const std::string& name) { return '"' + name + '"'; }) +
           (shown.size() < names.size() ? ", ..." : "");
  }

  /// The first candidate that has a class of the training images. Others hold images without
  /// labels, as "test/images" does.
  fs::path find_validation(const fs::path& training) const {
    const Names classes = list_classes(training);
    for (const std::string_view word : kValidationWords) {
      for (const fs::path& found : candidates(word, false)) {
        for (const fs::path& folder : {found, unwrapped(found)}) {
          const Names present = list_classes(folder);
          if (std::ranges::find_first_of(present, classes) != present.end()) return folder;
        }
      }
    }
    return {};
  }

  std::string subject() const {
    return fmt::format("the subfolders of {} ({})", folder_.string(), quoted(names_));
  }

  [[noreturn]] void reject(const std::string& cause) const {
    fail(
        "{} {}; give --data and --validation each a folder with one subfolder a class, or pass "
        "--folders-are-classes",
        subject(), cause);
  }

  /// The subfolders with this word that have classes of their own. Without them "train" may well be
  /// a class. One whose name is just the word wins.
  std::vector<fs::path> candidates(std::string_view word, bool alone) const {
    std::vector<fs::path> found;
    for (const std::string& name : names_) {
      if (inner_.at(name).empty() || !has_word(name, word, alone)) continue;
      if (lower_case(name) == word) return {folder_ / name};
      found.push_back(folder_ / name);
    }
    return found;
  }

  fs::path find_training(bool alone) const {
    for (const std::string_view word : kTrainingWords) {
      const std::vector<fs::path> found = candidates(word, alone);
      if (found.size() > 1) reject("look like splits, of which several are for training");
      if (found.size() == 1) return found[0];
    }
    return {};
  }

  fs::path folder_;
  Names names_;
  std::map<std::string, Names> inner_;
  Names shared_;  ///< the subfolders that most of them have
};

}  // namespace

ImageSplits find_image_splits(const fs::path& folder, int64_t scored) {
  return Layout(unwrapped(folder)).splits(scored);
}

}  // namespace netlap
