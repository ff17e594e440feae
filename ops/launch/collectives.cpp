#include "ops/launch/collectives.h"

#include "ops/cpu/mpi_communicator.h"
#include "ops/primitives/all_reduce.h"
#include "runtime/base/text.h"

#ifdef NETLAP_WITH_CUDA
#include "ops/cuda/libraries/nccl_communicator.h"
#endif

namespace netlap {
namespace {

class SingleRank final : public Communicator {
 public:
  explicit SingleRank(Device& device) : device_(device) {}

  std::string name() const override { return "copy"; }
  void all_reduce(const void* from, void* to, int64_t count, DType dtype) override {
    device_.copy(to, from, count * size_of(dtype));
  }
  void broadcast(void* /*data*/, int64_t /*bytes*/, int /*root*/) override {}

 private:
  Device& device_;
};

class AllReduceKernel final : public Kernel {
 public:
  AllReduceKernel(std::shared_ptr<Communicator> communicator, TensorType type)
      : communicator_(std::move(communicator)), type_(std::move(type)) {}

  void launch(const KernelArgs& args) override {
    communicator_->all_reduce(args.inputs[0], args.outputs[0], type_.count(), type_.dtype);
  }

 private:
  std::shared_ptr<Communicator> communicator_;
  TensorType type_;
};

}  // namespace

std::shared_ptr<Communicator> open_communicator(Backend& backend, const RankPlace& place) {
  if (place.size == 1) return std::make_shared<SingleRank>(backend.device());
#ifdef NETLAP_WITH_CUDA
  if (backend.target().is_gpu) return cuda::open_nccl(backend.device(), place);
#endif
  return cpu::open_mpi(place);
}

int gpu_count() {
#ifdef NETLAP_WITH_CUDA
  return cuda::gpu_count();
#else
  fail_device("this build of netlap has no CUDA support");
#endif
}

void offer_collective(const Call& call, std::vector<Engine>& engines) {
  const auto* op = call.op.as<AllReduce>();
  if (op == nullptr) return;
  const auto instantiate = [communicator = op->communicator, type = call.inputs[0].type()] {
    return std::make_shared<AllReduceKernel>(communicator, type);
  };
  engines.push_back({op->communicator->name(), instantiate});
}

}  // namespace netlap
