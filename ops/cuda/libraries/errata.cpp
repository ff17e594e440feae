#include "ops/cuda/libraries/errata.h"

#include <algorithm>
#include <array>
#include <climits>

#include "ops/launch/call.h"
#include "ops/primitives/attention.h"
#include "ops/primitives/conv.h"
#include "runtime/base/text.h"

namespace netlap::cuda {
namespace {

/// The first to be built for CUDA 13. It also spares us the broken attention of 9.10.0 and 9.10.1.
constexpr int kOldestCudnn = version(9, 12);
/// Turing. Drivers for CUDA 13 also serve older cards, but NVRTC 13 compiles nothing for them.
constexpr int kOldestCard = 75;

/// From `first` to just before `end`.
struct Range {
  int first = 0;
  int end = INT_MAX;

  bool contains(int value) const { return first <= value && value < end; }
};

struct Erratum {
  Range cudnn;
  Range cublas;
  Range cards;  ///< compute capabilities
  bool (*affects)(const Call&) = nullptr;
  Workaround workaround = Workaround::SkipEngine;
  std::optional<int64_t> engine;
};

// These are asked only about attention, or only about convolutions, as their workaround implies.
bool is_gradient(const Call& call) { return call.op.as<AttentionGrad>() != nullptr; }
int64_t queries(const Call& call) { return call.inputs[0].shape[2]; }
int64_t keys(const Call& call) { return call.inputs[1].shape[2]; }
bool is_3d(const Call& call) { return call.inputs[0].rank() == 5; }

constexpr auto kErrata = std::to_array<Erratum>({
    // The gradient scores the missing half of its last tile of 128 keys as 0 instead of -inf. That
    // overflows to NaN in a row whose log-sum-exp is below about -88 (pytorch#196678).
    {.cudnn = {0, version(9, 26)},
     .cards = {90, 100},
     .affects = [](const Call& c) { return is_gradient(c) && keys(c) % 128 == 64; },
     .workaround = Workaround::ExplicitLengths},
    // cudnn-frontend supplies the lengths itself, from host memory that is gone when a captured
    // graph is replayed (its release notes for 1.16).
    {.cudnn = {0, version(9, 15, 1)},
     .affects = [](const Call& c) { return is_gradient(c) && keys(c) % 128 != 0; },
     .workaround = Workaround::ExplicitLengths},
    // Silently wrong results for a single query on Blackwell (pytorch#193893, #194927).
    {.cudnn = {version(9, 19), version(9, 25, 1)},
     .cards = {100, 120},
     .affects = [](const Call& c) { return queries(c) == 1; },
     .workaround = Workaround::NoFusedAttention},
    // cuDNN 9.18's release notes warn of a single key, and of a causal mask on a single query. The
    // gradient of a single query can be NaN as late as 9.26 (cudnn-frontend#1072).
    {.affects =
         [](const Call& c) {
           return keys(c) == 1 ||
                  (queries(c) == 1 && (is_gradient(c) || c.op.as<Attention>()->causal));
         },
     .workaround = Workaround::NoFusedAttention},
    // These two call a cuBLASLt kernel that makes illegal memory accesses (pytorch#191701).
    {.cublas = {0, version(13, 6, 1)}, .cards = {120, 121}, .engine = 58},
    {.cublas = {0, version(13, 6, 1)}, .cards = {120, 121}, .engine = 63},
    // Wrong results in three dimensions (pytorch#171747, and PyTorch's list of errata).
    {.cudnn = {version(9, 8), version(9, 15)},
     .affects = [](const Call& c) { return c.op.as<Conv>() && is_3d(c); },
     .engine = 23},
    {.affects = [](const Call& c) { return c.op.as<ConvGradInput>() && is_3d(c); }, .engine = 23},
    // Results that vary from run to run, although it is not marked so (pytorch#188318, #189207).
    {.cudnn = {version(9, 23, 1), version(9, 24)},
     .cards = {86, 87},
     .affects = [](const Call& c) { return c.op.as<Conv>() != nullptr; },
     .engine = 5},
});

}  // namespace

bool needs(Workaround workaround, const Installation& installation, const Call& call,
           std::optional<int64_t> engine) {
  return std::ranges::any_of(kErrata, [&](const Erratum& erratum) {
    return erratum.workaround == workaround && erratum.engine == engine &&
           erratum.cudnn.contains(installation.cudnn) &&
           erratum.cublas.contains(installation.cublas) &&
           erratum.cards.contains(installation.compute_capability) &&
           (erratum.affects == nullptr || erratum.affects(call));
  });
}

void expect_supported_cudnn(int cudnn) {
  if (cudnn >= kOldestCudnn) return;
  fail_device("cuDNN {}.{} is too old: netlap needs {}.{} or newer", cudnn / 10000,
              cudnn / 100 % 100, kOldestCudnn / 10000, kOldestCudnn / 100 % 100);
}

void expect_supported_card(std::string_view name, int compute_capability) {
  if (compute_capability >= kOldestCard) return;
  fail_device(
      "the {} is too old: its compute capability is {}.{}, and CUDA 13 needs {}.{} or newer", name,
      compute_capability / 10, compute_capability % 10, kOldestCard / 10, kOldestCard % 10);
}

}  // namespace netlap::cuda
