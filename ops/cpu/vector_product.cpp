// A product of one row with a matrix, such as a query with a cache of keys. Each element of b is
// used once, so b is read where it lies: packing it would take longer than the product.
#include <array>

#include "ops/cpu/product.h"
#include "runtime/base/thread_pool.h"

namespace netlap::cpu {
namespace {

constexpr int64_t kBlockColumns = 256;
/// A multiply-add that waits for memory takes about this many times as long as one in a tile.
constexpr int64_t kSlowdown = 8;

bool is_one_run(const Walk& walk) { return walk.run_length() == walk.size(); }

template <class T>
class VectorMultiplier final : public Multiplier<T> {
 public:
  VectorMultiplier(Product product, const ProductKernels<T>& kernels)
      : p_(std::move(product)),
        multiply_(p_.b.columns.is_contiguous() ? kernels.weigh_rows : kernels.dot_columns) {
    if (p_.activation) activate_ = applier(*p_.activation, dtype_of<T>(), dtype_of<T>());
  }

  int64_t packed_size() const override { return 0; }
  bool rereads_b() const override { return false; }
  void pack(const T* /*b*/, T* /*packed*/) const override {}

  void run(const ProductOperands<T>& operands) const override {
    const Range columns = p_.c.columns.all();
    const int64_t across = ceil_div(columns.count, kBlockColumns);
    const int64_t work = kSlowdown * std::min(columns.count, kBlockColumns) * p_.b.rows.size();
    parallel_for(p_.c.batch.size() * across, ceil_div(kThreadWork, work),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t i = begin; i < end; ++i) {
                     run_block(operands, i / across,
                               columns.part(i % across * kBlockColumns, kBlockColumns));
                   }
                 });
  }

 private:
  void run_block(const ProductOperands<T>& in, int64_t matrix, Range columns) const {
    const int64_t start = p_.c.start(matrix) + columns.first;
    T* const c = in.c + start;
    // The residual may be c itself, so the sums are kept apart until it has been read.
    std::array<T, kBlockColumns> sums;
    const Walk& lines = p_.b.columns.is_contiguous() ? p_.b.rows : p_.b.columns;
    multiply_({in.a + p_.a.start(matrix),
               in.b + p_.b.start(matrix) + p_.b.columns.offset(columns.first), lines.run_stride(),
               p_.b.rows.size(), columns.count, sums.data()});
    const T* const bias = in.bias ? in.bias + matrix * p_.bias_stride + columns.first : nullptr;
    for (int64_t j = 0; j < columns.count; ++j) {
      const T biased = bias ? sums[j] + bias[j] : sums[j];
      c[j] = in.residual ? biased + in.residual[start + j] : biased;
    }
    if (activate_) activate_({c}, c, columns.count);
  }

  Product p_;
  void (*multiply_)(const VectorProduct<T>&);
  ApplyLanes activate_ = nullptr;
};

}  // namespace

bool is_vector_product(const Product& p) {
  return p.c.rows.size() == 1 && p.a.columns.is_contiguous() && p.c.columns.is_contiguous() &&
         is_one_run(p.b.rows) && is_one_run(p.b.columns) &&
         (p.b.rows.is_contiguous() || p.b.columns.is_contiguous());
}

template <class T>
std::unique_ptr<Multiplier<T>> vector_multiplier(Product product,
                                                 const ProductKernels<T>& kernels) {
  return std::make_unique<VectorMultiplier<T>>(std::move(product), kernels);
}

template std::unique_ptr<Multiplier<float>> vector_multiplier(Product,
                                                              const ProductKernels<float>&);
template std::unique_ptr<Multiplier<double>> vector_multiplier(Product,
                                                               const ProductKernels<double>&);

}  // namespace netlap::cpu
