#pragma once

#include <optional>
#include <string>

#include "ops/call.h"
#include "ops/matmul.h"
#include "runtime/device.h"

namespace netlap::cuda {

/// A MatMul chained to GELU's erf form, as the kernel in gelu_product.cuh runs it.
struct GeluProduct {
  GemmProblem gemm;
  int blocks = 0;

  /// Nothing if the call is something else, or the kernel cannot serve it on this device.
  static std::optional<GeluProduct> of(const Call& call, const DeviceInfo& device);

  std::string source() const;
};

}  // namespace netlap::cuda
