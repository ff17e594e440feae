#include "runtime/tensor/constant_memo.h"

#include <algorithm>
#include <utility>

#include "runtime/base/hash.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr int64_t kLargeBytes = 64 << 10;
/// Beyond this, a larger model's weights are converted anew for each plan.
constexpr int64_t kMostBytes = int64_t{2} << 30;
constexpr int64_t kPlansRemembered = 3;

}  // namespace

thread_local ConstantMemo* ConstantMemo::current_ = nullptr;

ConstantMemo::Use::Use(ConstantMemo* memo) : outer_(std::exchange(current_, memo)) {}

ConstantMemo::Use::~Use() {
  if (ConstantMemo* memo = std::exchange(current_, outer_)) memo->sweep();
}

bool ConstantMemo::Entry::is_stale() const {
  return std::ranges::any_of(sources, [](const auto& source) { return source.expired(); });
}

bool ConstantMemo::applies_to(std::span<const Tensor> sources) {
  return current_ != nullptr &&
         std::ranges::any_of(sources, [](const Tensor& x) { return x.bytes() >= kLargeBytes; });
}

ConstantMemo::Entry& ConstantMemo::entry(std::span<const Tensor> sources, std::string key) {
  Entry fresh;
  for (const Tensor& source : sources) {
    key += ' ' + to_string(source.type());
    // Small operands, such as a factor, are made anew for each plan.
    if (source.bytes() < kLargeBytes) {
      key.append(reinterpret_cast<const char*>(source.data()), source.bytes());
    } else {
      key += fmt::format("@{}", static_cast<void*>(source.data()));
      fresh.sources.emplace_back(source.memory());
    }
  }
  Entry& found = entries_.try_emplace(std::move(key), fresh).first->second;
  if (found.is_stale()) {
    bytes_ -= found.bytes;
    found = std::move(fresh);
  }
  found.last_plan = plans_;
  return found;
}

std::vector<Tensor> ConstantMemo::tensors(std::span<const Tensor> sources, const std::string& what,
                                          const std::function<std::vector<Tensor>()>& compute) {
  if (!applies_to(sources)) return compute();
  Entry& known = current_->entry(sources, what);
  if (known.result.has_value()) return std::any_cast<std::vector<Tensor>>(known.result);
  std::vector<Tensor> results = compute();
  int64_t bytes = 0;
  for (const Tensor& result : results) {
    // A result that is just its source would keep that alive.
    if (std::ranges::count(sources, result.data(), &Tensor::data) > 0) return results;
    bytes += result.bytes();
  }
  if (current_->bytes_ + bytes <= kMostBytes) {
    known.result = results;
    current_->bytes_ += known.bytes = bytes;
  }
  return results;
}

std::string ConstantMemo::digest(const Tensor& constant) {
  std::string text = digest(constant.data(), constant.bytes());
  if (applies_to({&constant, 1})) {
    current_->digests_[{constant.data(), constant.bytes()}] = {constant.memory(), text};
  }
  return text;
}

std::string ConstantMemo::digest(const void* data, int64_t bytes) {
  if (current_ != nullptr) {
    const auto found = current_->digests_.find({data, bytes});
    if (found != current_->digests_.end() && !found->second.source.expired()) {
      return found->second.text;
    }
  }
  return netlap::digest(data, bytes);
}

void ConstantMemo::sweep() {
  std::erase_if(digests_, [](const auto& item) { return item.second.source.expired(); });
  ++plans_;
  std::erase_if(entries_, [&](const auto& item) {
    const Entry& entry = item.second;
    const bool goes = entry.is_stale() || plans_ - entry.last_plan > kPlansRemembered;
    if (goes) bytes_ -= entry.bytes;
    return goes;
  });
}

}  // namespace netlap
