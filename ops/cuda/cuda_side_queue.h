#pragma once

#include <memory>

namespace netlap {
class SideQueue;
}

namespace netlap::cuda {

class Context;

std::shared_ptr<SideQueue> make_side_queue(const Context& context);

}  // namespace netlap::cuda
