#include "runtime/tensor/random.h"

#include "runtime/base/thread_pool.h"
#include "runtime/tensor/scalar_math.h"

namespace netlap {

Tensor random_uniform(const TensorType& type, uint64_t seed, double low, double high) {
  Tensor tensor(type);
  dispatch(type.dtype, [&]<class T>(T) {
    const std::span<T> values = tensor.values<T>();
    parallel_for(std::ssize(values), 1 << 16, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const double value = low + (high - low) * scalar::uniform(static_cast<int64_t>(seed), i);
        values[i] = static_cast<T>(static_cast<Widened<T>>(value));
      }
    });
  });
  return tensor;
}

}  // namespace netlap
