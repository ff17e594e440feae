#include "ops/cpu/mpi_communicator.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "runtime/base/text.h"
#include "runtime/tensor/tensor.h"

namespace netlap::cpu {
namespace {

/// The ABI of Open MPI 3 to 5, in which a handle is the address of an object in the library. Since
/// it is declared here, the build needs no MPI.
class OpenMpi {
 public:
  // Its plug-ins look for the library's symbols in the global scope.
  OpenMpi() : library_(dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL)) {
    if (library_ == nullptr) fail_device("Open MPI cannot be loaded: {}", dlerror());
  }

  void* symbol(const char* name) const {
    void* address = dlsym(library_, name);
    if (address == nullptr) fail_device("libmpi.so.40 is not Open MPI's: it has no {}", name);
    return address;
  }

  /// The arguments must have the very types of the function's parameters.
  template <class... Args>
  void call(const char* function, Args... args) const {
    const int result = reinterpret_cast<int (*)(Args...)>(symbol(function))(args...);
    if (result != 0) fail_device("MPI: {} failed with error {}", function, result);
  }

 private:
  void* library_;
};

class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(const RankPlace& place) {
    constexpr int kThreadFunneled = 1;
    int provided = 0;
    mpi_.call("MPI_Init_thread", nullptr, nullptr, kThreadFunneled, &provided);
    int size = 0;
    mpi_.call("MPI_Comm_size", world_, &size);
    if (size == place.size) return;
    fail_device("{} started {} ranks, but MPI sees {}{}", place.launcher, place.size, size,
                place.launcher == "srun" ? "; try srun --mpi=pmix" : "");
  }

  std::string name() const override { return "mpi"; }

  void all_reduce(const void* from, void* to, int64_t count, DType dtype) override {
    for (int64_t done = 0; done < count; done += kMostAtOnce) {
      const int64_t offset = done * size_of(dtype);
      sum(static_cast<const std::byte*>(from) + offset, static_cast<std::byte*>(to) + offset,
          {dtype, {std::min(kMostAtOnce, count - done)}});
    }
  }

  void broadcast(void* data, int64_t bytes, int root) override {
    for (int64_t done = 0; done < bytes; done += kMostAtOnce) {
      mpi_.call("MPI_Bcast", static_cast<std::byte*>(data) + done,
                static_cast<int>(std::min(kMostAtOnce, bytes - done)), mpi_.symbol("ompi_mpi_byte"),
                root, world_);
    }
  }

  void close() override { mpi_.call("MPI_Finalize"); }

 private:
  /// MPI counts with an int.
  static constexpr int64_t kMostAtOnce = 1 << 28;

  void sum(const std::byte* from, std::byte* to, const TensorType& type) {
    if (!is_16_bit_float(type.dtype)) {
      mpi_.call("MPI_Allreduce", from, to, static_cast<int>(type.count()),
                mpi_.symbol(type.dtype == DType::F64 ? "ompi_mpi_double" : "ompi_mpi_float"),
                mpi_.symbol("ompi_mpi_op_sum"), world_);
      return;
    }
    // MPI has no 16-bit floats.
    const Tensor narrow(type);
    std::memcpy(narrow.data(), from, narrow.bytes());
    const Tensor terms = narrow.cast(DType::F32);
    const Tensor sums(terms.type());
    sum(terms.data(), sums.data(), terms.type());
    std::memcpy(to, sums.cast(type.dtype).data(), type.bytes());
  }

  OpenMpi mpi_;
  void* world_ = mpi_.symbol("ompi_mpi_comm_world");
};

}  // namespace

std::shared_ptr<Communicator> open_mpi(const RankPlace& place) {
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr && place.launcher != "srun") {
    fail("ranks on CPUs need Open MPI, which {} does not start; use mpirun -n {}", place.launcher,
         place.size);
  }
  return std::make_shared<MpiCommunicator>(place);
}

}  // namespace netlap::cpu
