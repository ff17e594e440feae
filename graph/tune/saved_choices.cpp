#include "graph/tune/saved_choices.h"

#include "ops/primitives/chained.h"
#include "ops/primitives/fused.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// A region's key lists its candidates, as in "[direct gemm]". The work is the same without them.
std::string work_of(std::string key) {
  if (const size_t list = key.rfind(" [direct"); list != std::string::npos) {
    key.erase(list, key.find(']', list) + 1 - list);
  }
  return key;
}

}  // namespace

SavedChoices::SavedChoices(const std::map<std::string, std::string>& winners) {
  for (const auto& [key, winner] : winners) winners_[work_of(key)] = winner;
}

std::optional<std::string> SavedChoices::find(const std::string& key, const Origin& origin) {
  if (const auto saved = winners_.find(work_of(key)); saved != winners_.end()) {
    found_.insert(key);
    return saved->second;
  }
  // Release 1 saved only the chains that it took, and had one geometry for each generated kernel.
  if (key.starts_with(Chained::kName) || key.starts_with(Fused::kName)) return std::nullopt;
  if (missing_.empty()) {
    first_missing_ = fmt::format("{}: the saved choices have none for {}", origin.label(), key);
  }
  missing_.insert(key);
  return std::nullopt;
}

void SavedChoices::forget_questions() {
  found_.clear();
  missing_.clear();
}

void SavedChoices::expect_fit() const {
  if (missing_.empty()) return;
  if (found_.empty()) {
    fail("{}; were they saved for other shapes or options?", first_missing_);
  }
  notice(fmt::format(
      "the saved choices lack {} of this plan's {}, which take their defaults without tuning; "
      "they may have been saved for other shapes or options, or by another version of netlap",
      missing_.size(), missing_.size() + found_.size()));
}

}  // namespace netlap
