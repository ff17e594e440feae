#pragma once

#include <any>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/tensor/tensor.h"

namespace netlap {

/// Remembers what planning has computed from large constants, such as weights in 16 bits and their
/// digests, so that a model's next plan does not read its weights again. A constant is known by its
/// address, so it must not change.
class ConstantMemo {
 public:
  /// Makes a memo, or none, the one that this thread uses while it makes one plan. At the end, the
  /// memo forgets what the last few plans did not use.
  class Use {
   public:
    explicit Use(ConstantMemo* memo);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();

   private:
    ConstantMemo* outer_;
  };

  // Each gives the result of `compute`, which must follow from the sources and the text `what`.
  // Without a memo in use they just call it.

  static std::vector<Tensor> tensors(std::span<const Tensor> sources, const std::string& what,
                                     const std::function<std::vector<Tensor>()>& compute);
  /// For a small result.
  template <class Compute>
  static auto fact(const Tensor& source, const std::string& what, const Compute& compute) {
    if (!applies_to({&source, 1})) return compute();
    std::any& known = current_->entry({&source, 1}, what).result;
    if (!known.has_value()) known = compute();
    return std::any_cast<decltype(compute())>(known);
  }

  /// The digest of a constant, and of bytes that are those of such a constant if it is still alive.
  static std::string digest(const Tensor& constant);
  static std::string digest(const void* data, int64_t bytes);

  /// Whether a memo is in use and the sources are large enough for it.
  static bool applies_to(std::span<const Tensor> sources);

 private:
  struct Entry {
    std::vector<std::weak_ptr<std::byte>> sources;
    std::any result;
    int64_t bytes = 0;
    int64_t last_plan = 0;

    bool is_stale() const;
  };

  struct Digest {
    std::weak_ptr<std::byte> source;
    std::string text;
  };

  Entry& entry(std::span<const Tensor> sources, std::string key);
  void sweep();

  static thread_local ConstantMemo* current_;
  std::map<std::string, Entry> entries_;
  std::map<std::pair<const void*, int64_t>, Digest> digests_;  ///< by address and size
  int64_t bytes_ = 0;
  int64_t plans_ = 0;
};

}  // namespace netlap
