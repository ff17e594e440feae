#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ops/launch/backend.h"

namespace netlap::cpu {

// Each appends the engines that it has for the call, if any.
void offer_fused(const Call& call, std::vector<Engine>& engines);
void offer_fast_products(const Call& call, std::vector<Engine>& engines);
void offer_quantized_products(const Call& call, std::vector<Engine>& engines);
void offer_fast_pool(const Call& call, std::vector<Engine>& engines);
void offer_attention(const Call& call, std::vector<Engine>& engines);
void offer_plain_conv(const Call& call, std::vector<Engine>& engines);
void offer_plain_matmul(const Call& call, std::vector<Engine>& engines);
void offer_plain_pool(const Call& call, std::vector<Engine>& engines);
void offer_indexing(const Call& call, std::vector<Engine>& engines);
void offer_recurrent(const Call& call, std::vector<Engine>& engines);
void offer_ctc(const Call& call, std::vector<Engine>& engines);
void offer_suppression(const Call& call, std::vector<Engine>& engines);

/// A kernel that is one function, with no state or workspace.
std::shared_ptr<Kernel> function_kernel(std::function<void(const KernelArgs&)> run);

/// The engine named "plain" with such a kernel.
Engine plain_engine(std::function<void(const KernelArgs&)> run);

/// Calls `visit(index)` for all coordinates of `shape`, from several threads. `cost` is a rough
/// count of the operations in one visit.
void for_each_index(const Shape& shape, int64_t cost,
                    const std::function<void(const Shape&)>& visit);

}  // namespace netlap::cpu
