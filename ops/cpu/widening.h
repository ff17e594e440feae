#pragma once

#include <functional>
#include <memory>

#include "ops/launch/call.h"
#include "runtime/execute/kernel.h"

namespace netlap::cpu {

using MakeKernel = std::function<std::shared_ptr<Kernel>(const Call&)>;

/// `make(call)`, unless the call has 16-bit floats: then a kernel that converts them to and from
/// F32 in its workspace, around one made for those copies. They are dense, in their originals'
/// order.
std::shared_ptr<Kernel> widening(const Call& call, const MakeKernel& make);

}  // namespace netlap::cpu
