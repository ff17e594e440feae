#include "ops/cpu/offers.h"

#include <algorithm>

#include "runtime/base/thread_pool.h"

namespace netlap::cpu {
namespace {

class FunctionKernel final : public Kernel {
 public:
  explicit FunctionKernel(std::function<void(const KernelArgs&)> run) : run_(std::move(run)) {}
  void launch(const KernelArgs& args) override { run_(args); }

 private:
  std::function<void(const KernelArgs&)> run_;
};

}  // namespace

std::shared_ptr<Kernel> function_kernel(std::function<void(const KernelArgs&)> run) {
  return std::make_shared<FunctionKernel>(std::move(run));
}

Engine plain_engine(std::function<void(const KernelArgs&)> run) {
  return {.name = "plain",
          .instantiate = [run = std::move(run)] { return function_kernel(run); },
          .plain = true};
}

void for_each_index(const Shape& shape, int64_t cost,
                    const std::function<void(const Shape&)>& visit) {
  const int64_t grain = ceil_div(4096, std::max<int64_t>(cost, 1));
  parallel_for(element_count(shape), grain, [&](int64_t begin, int64_t end) {
    Shape index(shape.size());
    for (int64_t axis = std::ssize(shape) - 1, rest = begin; axis >= 0; --axis) {
      index[axis] = rest % shape[axis];
      rest /= shape[axis];
    }
    for (int64_t i = begin; i < end; ++i, advance(index, shape)) visit(index);
  });
}

}  // namespace netlap::cpu
