#include "runtime/execute/origin.h"

#include <algorithm>

#include "runtime/base/text.h"

namespace netlap {

std::string_view name_of(Phase phase) {
  if (phase == Phase::Forward) return "forward";
  return phase == Phase::Backward ? "backward" : "update";
}

Origin::Origin(Source source, Phase phase) : phase_(phase) {
  auto only = std::make_shared<std::vector<Source>>();
  only->push_back(std::move(source));
  sources_ = std::move(only);
}

const std::vector<Source>& Origin::sources() const {
  static const std::vector<Source> none;
  return sources_ ? *sources_ : none;
}

std::string Origin::layer() const {
  if (!sources_) return "";
  const Source& first = sources_->front();
  return first.module.empty() ? first.name : first.module;
}

std::string Origin::label() const {
  if (!sources_) return "an unnamed op";
  return fmt::format("{} \"{}\"", sources_->front().op, sources_->front().name);
}

Origin Origin::noted(std::string note) const {
  Origin origin = *this;
  origin.note_ = std::make_shared<const std::string>(std::move(note));
  return origin;
}

Origin Origin::in_phase(Phase phase) const {
  Origin origin = *this;
  origin.phase_ = phase;
  return origin;
}

Origin Origin::decided(std::shared_ptr<const Decision> decision) const {
  Origin origin = *this;
  origin.decision_ = std::move(decision);
  return origin;
}

Origin Origin::merged(const Origin& other) const {
  Origin origin = (sources_ ? *this : other).in_phase(std::max(phase_, other.phase_));
  if (origin.sources_ == other.sources_ || !other.sources_) return origin;
  // A chain of 100,000 nodes that folds into one must not cost their square.
  constexpr size_t kMostSources = 256;
  if (sources_->size() >= kMostSources) return origin;
  auto all = std::make_shared<std::vector<Source>>(*sources_);
  for (const Source& source : *other.sources_) {
    if (all->size() < kMostSources && std::ranges::find(*all, source) == all->end()) {
      all->push_back(source);
    }
  }
  origin.sources_ = std::move(all);
  return origin;
}

}  // namespace netlap
