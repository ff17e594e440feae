#include "ops/cuda/cuda_backend.h"

#include <algorithm>

#include "ops/cuda/cuda_side_queue.h"
#include "ops/cuda/diagnose.h"
#include "ops/cuda/driver/context.h"
#include "ops/cuda/driver/cuda_device.h"
#include "ops/cuda/host_engine.h"
#include "ops/cuda/kernels/portable/depthwise/depthwise_problem.h"
#include "ops/cuda/libraries/cudnn_conv.h"
#include "ops/cuda/libraries/library_engines.h"
#include "ops/cuda/own_engines.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/matmul.h"

namespace netlap::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(Context& context)
      : context_(context), device_(make_device(context)), own_(context) {}

  Device& device() override { return *device_; }

  std::vector<Engine> engines(const Call& call) override {
    const Context::Use use(context_);
    std::vector<Engine> engines = library_engines(call, context_);
    // Ours come right after the library's first choice, so that a race cut short still tries them.
    // The depthwise kernels come first, since cuDNN's first choice with a bias is 20 times slower.
    int64_t place = engines.empty() || DepthwiseProblem::of(call) ? 0 : 1;
    for (Engine& own : own_.engines(call)) {
      const auto at = own.plain ? engines.end() : engines.begin() + place++;
      engines.insert(at, std::move(own));
    }
    if (!engines.empty()) return engines;
    if (std::optional<Engine> fallback = host_engine(call, context_)) return {std::move(*fallback)};
    return {};
  }

  std::optional<Engine> find_engine(const Call& call, const std::string& name) override {
    const Context::Use use(context_);
    for (Engine& engine : own_.engines(call)) {
      if (engine.name == name) return std::move(engine);
    }
    if (ConvProblem::of(call)) return find_conv_engine(call, context_, name);
    return Backend::find_engine(call, name);
  }

  void anticipate(std::span<const Call> calls) override { own_.anticipate(calls); }

  /// The libraries load most of their code when they are first asked for engines.
  void warm_up() override {
    const View matrix = View::row_major({DType::F16, {64, 64}});
    const auto image = [](int64_t batch, int64_t size) {
      return View::dense({DType::F16, {batch, 64, size, size}}, channels_last(4));
    };
    const Context::Use use(context_);
    library_engines({MatMul{}, {matrix, matrix}, {matrix}}, context_);
    library_engines({Conv{Window::plain(2, 1)}, {image(1, 8), image(64, 3)}, {image(1, 8)}},
                    context_);
  }

  std::shared_ptr<SideQueue> open_side_queue() override { return make_side_queue(context_); }

  std::vector<Fact> diagnose() override { return cuda::diagnose(context_); }

 private:
  Context& context_;
  std::unique_ptr<Device> device_;
  OwnEngines own_;
};

}  // namespace

std::shared_ptr<Backend> open_backend(int ordinal) {
  return std::make_shared<CudaBackend>(Context::of(ordinal));
}

}  // namespace netlap::cuda
