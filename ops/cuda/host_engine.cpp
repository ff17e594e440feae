#include "ops/cuda/host_engine.h"

#include "ops/cpu/cpu_backend.h"
#include "ops/cuda/driver/context.h"

namespace netlap::cuda {
namespace {

class HostKernel final : public Kernel {
 public:
  HostKernel(const Call& call, std::shared_ptr<Kernel> kernel, Context& context)
      : context_(context),
        kernel_(std::move(kernel)),
        workspace_(allocate_host_memory(kernel_->workspace_bytes())) {
    for (const View& view : call.inputs) args_.inputs.push_back(stage(view, inputs_));
    for (const View& view : call.outputs) args_.outputs.push_back(stage(view, outputs_));
    if (const std::optional<size_t> aliased = call.op.traits().aliased_input) {
      outputs_[0] = inputs_[*aliased];
      args_.outputs[0] = args_.inputs[*aliased];
    }
    args_.workspace = workspace_.get();
  }

  void prepare(const KernelArgs& args) override {
    args_.fault = args.fault;
    kernel_->prepare(args_);
  }

  void launch(const KernelArgs& args) override {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const auto& [memory, before, bytes] = inputs_[i];
      NETLAP_CU(cuMemcpyDtoHAsync, memory.get(), device_pointer(args.inputs[i]) - before, bytes,
                context_.stream());
    }
    NETLAP_CU(cuLaunchHostFunc, context_.stream(), run, this);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const auto& [memory, before, bytes] = outputs_[i];
      NETLAP_CU(cuMemcpyHtoDAsync, device_pointer(args.outputs[i]) - before, memory.get(), bytes,
                context_.stream());
    }
  }

 private:
  struct Staging {
    Memory memory;
    int64_t before;  ///< bytes that lie below element zero
    int64_t bytes;
  };

  void* stage(const View& view, std::vector<Staging>& list) {
    const int64_t size = size_of(view.dtype);
    const int64_t bytes = (view.end() - view.first()) * size;
    list.push_back({context_.allocate_pinned(bytes), (view.offset - view.first()) * size, bytes});
    return list.back().memory.get() + list.back().before;
  }

  static void CUDA_CB run(void* address) {
    auto& self = *static_cast<HostKernel*>(address);
    try {
      self.kernel_->launch(self.args_);
    } catch (...) {
      *self.args_.fault = Fault::HostKernelFailed;
    }
  }

  Context& context_;
  std::shared_ptr<Kernel> kernel_;
  Memory workspace_;
  std::vector<Staging> inputs_;
  std::vector<Staging> outputs_;
  KernelArgs args_;
};

}  // namespace

std::optional<Engine> host_engine(const Call& call, Context& context) {
  Call staged = call;
  staged.constant.clear();  // the data arrives only with each launch
  const std::vector<Engine> found = cpu::engines(staged);
  if (found.empty()) return std::nullopt;
  return Engine{
      .name = "cpu " + found.front().name,
      .instantiate = [staged, make = found.front().instantiate,
                      &context] { return std::make_shared<HostKernel>(staged, make(), context); },
      .plain = true,
      .on_host = true};
}

}  // namespace netlap::cuda
