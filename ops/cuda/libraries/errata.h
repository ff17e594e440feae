#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace netlap {
struct Call;
}

// The known faults of NVIDIA's libraries, by version and card, and how netlap avoids each. Nothing
// here touches a library or a device. docs/embedding.md lists the same table for users.
namespace netlap::cuda {

/// A version as cuDNN and cuBLAS report it.
constexpr int version(int major, int minor, int patch = 0) {
  return 10000 * major + 100 * minor + patch;
}

struct Installation {
  int cudnn = 0;
  int cublas = 0;
  int compute_capability = 0;
};

enum class Workaround : uint8_t {
  /// cuDNN's fused attention is not offered, so the attention is spelled out.
  NoFusedAttention,
  /// Attention gets a padding mask with the full lengths, which then lie in device memory.
  ExplicitLengths,
  /// The convolution engine of that number is not offered.
  SkipEngine,
};

/// Whether a known fault calls for the workaround. `engine` is for `SkipEngine`.
bool needs(Workaround workaround, const Installation& installation, const Call& call,
           std::optional<int64_t> engine = std::nullopt);

// These throw a DeviceError of one line if netlap cannot work with it at all.
void expect_supported_cudnn(int cudnn);
void expect_supported_card(std::string_view name, int compute_capability);

}  // namespace netlap::cuda
