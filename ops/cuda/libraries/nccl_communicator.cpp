#include "ops/cuda/libraries/nccl_communicator.h"

#include <array>
#include <cstdlib>

#include "ops/cpu/mpi_communicator.h"
#include "ops/cuda/driver/context.h"
#include "ops/cuda/driver/cuda_device.h"
#include "runtime/base/text.h"

namespace netlap::cuda {
namespace {

// The part of NCCL 2's ABI that is used. Since it is declared here, the build needs no NCCL.
using Comm = void*;
struct UniqueId {
  std::array<char, 128> bytes;
};
constexpr int kSuccess = 0;
constexpr int kInvalidUsage = 5;
constexpr int kSum = 0;
constexpr int kUint8 = 1;

int type_code(DType dtype) {
  switch (dtype) {
    case DType::F16: return 6;
    case DType::F32: return 7;
    case DType::F64: return 8;
    case DType::BF16: return 9;
    default: throw Error(fmt::format("a collective cannot sum {}", name_of(dtype)));
  }
}

/// The arguments must have the very types of the function's parameters.
template <class Result = int, class... Args>
Result call(const char* function, Args... args) {
  static const Library library("libnccl.so.2", "NCCL 2, which several GPUs need,");
  return reinterpret_cast<Result (*)(Args...)>(library.symbol(function))(args...);
}

std::string describe(int result) {
  const std::string detail = call<const char*>("ncclGetLastError", Comm{});
  return fmt::format("NCCL: {}{}{}", call<const char*>("ncclGetErrorString", result),
                     detail.empty() ? "" : ": ", detail);
}

void check_nccl(int result) {
  if (result != kSuccess) throw DeviceError(describe(result));
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Context& context, const RankPlace& place) : context_(context) {
    // Ranks capture their graphs at different times, and for a short batch different ones. So a
    // capture must not need the peers, as connecting on first use and registering buffers do.
    setenv("NCCL_RUNTIME_CONNECT", "0", 1);
    setenv("NCCL_GRAPH_REGISTER", "0", 1);
    const Context::Use use(context_);
    const int result = call("ncclCommInitRank", &comm_, place.size, agree_on_id(place), place.rank);
    if (result == kInvalidUsage) {
      fail_device("{}; each rank needs a GPU of its own", describe(result));
    }
    check_nccl(result);
  }

  std::string name() const override { return "nccl"; }

  void all_reduce(const void* from, void* to, int64_t count, DType dtype) override {
    const Context::Use use(context_);
    check_nccl(call("ncclAllReduce", from, to, static_cast<size_t>(count), type_code(dtype), kSum,
                    comm_, context_.stream()));
  }

  void broadcast(void* data, int64_t bytes, int root) override {
    const Context::Use use(context_);
    check_nccl(call("ncclBroadcast", data, data, static_cast<size_t>(bytes), kUint8, root, comm_,
                    context_.stream()));
  }

  std::string background_error() override {
    int state = kSuccess;
    call("ncclCommGetAsyncError", comm_, &state);
    return state == kSuccess ? "" : describe(state);
  }

  void close() override {
    const Context::Use use(context_);
    check_nccl(call("ncclCommDestroy", comm_));
    if (mpi_) mpi_->close();
  }

 private:
  UniqueId agree_on_id(const RankPlace& place) {
    UniqueId id{};
    if (!place.address.empty()) {
      // Every rank then derives the same id, and rank 0 listens at that address.
      setenv("NCCL_COMM_ID", place.address.c_str(), 1);
      check_nccl(call("ncclGetUniqueId", &id));
      return id;
    }
    if (place.launcher != "mpirun") {
      fail("the ranks cannot find each other: set MASTER_ADDR to the machine of rank 0");
    }
    mpi_ = cpu::open_mpi(place);
    if (place.rank == 0) check_nccl(call("ncclGetUniqueId", &id));
    mpi_->broadcast(&id, sizeof id, 0);
    return id;
  }

  Context& context_;
  std::shared_ptr<Communicator> mpi_;
  Comm comm_ = nullptr;
};

}  // namespace

std::shared_ptr<Communicator> open_nccl(Device& device, const RankPlace& place) {
  return std::make_shared<NcclCommunicator>(context_of(device), place);
}

int gpu_count() {
  NETLAP_CU(cuInit, 0);
  int count = 0;
  NETLAP_CU(cuDeviceGetCount, &count);
  return count;
}

}  // namespace netlap::cuda
