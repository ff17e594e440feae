#pragma once

#include <memory>
#include <optional>

#include "ops/cpu/matrix.h"
#include "ops/cpu/simd.h"

namespace netlap::cpu {

/// `c = activation(a b + bias + residual)` for each matrix of a batch. Every convolution and matrix
/// product comes down to one or a few of these.
struct Product {
  Matrix a;
  Matrix b;
  Matrix c;                 ///< and the residual
  int64_t bias_stride = 0;  ///< from one matrix of the batch to the next
  std::optional<Fn> activation;
};

template <class T>
struct ProductOperands {
  const T* a = nullptr;
  const T* b = nullptr;
  const T* packed_b = nullptr;  ///< if null, b is packed a block at a time
  const T* bias = nullptr;
  const T* residual = nullptr;
  T* c = nullptr;
};

/// Computes one Product on the thread pool. The result does not depend on the number of threads.
template <class T>
class Multiplier {
 public:
  virtual ~Multiplier() = default;

  /// The number of elements that `pack` writes.
  virtual int64_t packed_size() const = 0;
  /// Whether packing all of b first is worth it for a single run.
  virtual bool rereads_b() const = 0;
  /// Puts b in the order in which `run` reads it.
  virtual void pack(const T* b, T* packed) const = 0;
  virtual void run(const ProductOperands<T>& operands) const = 0;
};

/// For any product. Vectors run along the columns.
template <class T>
std::unique_ptr<Multiplier<T>> blocked_multiplier(Product product,
                                                  const ProductKernels<T>& kernels);

/// For products of one column whose a is contiguous along the batch, as in a depthwise convolution.
/// Vectors run along the batch.
template <class T>
std::unique_ptr<Multiplier<T>> channel_multiplier(Product product,
                                                  const ProductKernels<T>& kernels);

/// Whether a has one row, and the operands have the strides that `vector_multiplier` needs.
bool is_vector_product(const Product& product);

/// For such products. It packs nothing.
template <class T>
std::unique_ptr<Multiplier<T>> vector_multiplier(Product product, const ProductKernels<T>& kernels);

/// The least work, in multiply-adds, that is worth handing to another thread.
constexpr int64_t kThreadWork = 1 << 18;

}  // namespace netlap::cpu
