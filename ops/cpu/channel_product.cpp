// Depthwise convolutions and their gradients: many one-column products, side by side in vectors.
#include <array>

#include "ops/cpu/product.h"
#include "runtime/base/thread_pool.h"

namespace netlap::cpu {
namespace {

constexpr int64_t kChannels = 64;
constexpr int64_t kRows = 64;
constexpr int64_t kTerms = 64;

template <class T>
class ChannelMultiplier final : public Multiplier<T> {
 public:
  ChannelMultiplier(Product product, const ProductKernels<T>& kernels)
      : p_(std::move(product)), multiply_(kernels.channels) {
    if (p_.activation) activate_ = applier(*p_.activation, dtype_of<T>(), dtype_of<T>());
  }

  int64_t packed_size() const override { return p_.b.batch.size() * depth(); }
  bool rereads_b() const override { return p_.c.rows.size() > kRows; }

  void pack(const T* b, T* packed) const override {
    const Range all = p_.b.batch.all();
    for (int64_t first = 0; first < all.count; first += kChannels) {
      pack_block(b, p_.b.rows.all(), all.part(first, kChannels), packed + first * depth());
    }
  }

  void run(const ProductOperands<T>& operands) const override {
    const Range rows = p_.c.rows.all();
    const Range channels = p_.c.batch.all();
    const int64_t across = ceil_div(channels.count, kChannels);
    const int64_t work = std::min(rows.count, kRows) * kChannels * depth();
    parallel_for(ceil_div(rows.count, kRows) * across, ceil_div(kThreadWork / 4, work),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t i = begin; i < end; ++i) {
                     run_block(operands, rows.part(i / across * kRows, kRows),
                               channels.part(i % across * kChannels, kChannels));
                   }
                 });
  }

 private:
  int64_t depth() const { return p_.b.rows.size(); }

  void pack_block(const T* b, Range terms, Range channels, T* packed) const {
    gather(b + p_.b.offset, p_.b.rows, terms, p_.b.batch, channels, packed, channels.count);
  }

  void run_block(const ProductOperands<T>& in, Range rows, Range channels) const {
    const int64_t width = channels.count;
    alignas(64) std::array<T, kRows * kChannels> sums;
    if (in.residual) {
      gather(in.residual + p_.c.offset, p_.c.rows, rows, p_.c.batch, channels, sums.data(), width);
    } else {
      std::fill_n(sums.begin(), rows.count * width, T(0));
    }
    for (int64_t i = 0; in.bias && i < rows.count; ++i) {
      for (int64_t j = 0; j < width; ++j) sums[i * width + j] += in.bias[channels.first + j];
    }
    accumulate(in, rows, channels, sums.data());
    if (activate_) activate_({sums.data()}, sums.data(), rows.count * width);
    std::array<int64_t, kRows> starts;
    p_.c.rows.offsets(rows, starts.data());
    T* c = in.c + p_.c.start(channels.first);
    const int64_t stride = p_.c.batch.run_stride();
    for (int64_t i = 0; i < rows.count; ++i) {
      for (int64_t j = 0; j < width; ++j) c[starts[i] + j * stride] = sums[i * width + j];
    }
  }

  void accumulate(const ProductOperands<T>& in, Range rows, Range channels, T* sums) const {
    alignas(64) std::array<T, kTerms * kChannels> block;
    std::array<int64_t, kRows> starts;
    std::array<int64_t, kTerms> a_terms;
    p_.a.rows.offsets(rows, starts.data());
    const T* a = in.a + p_.a.start(channels.first);
    for (int64_t term = 0; term < depth(); term += kTerms) {
      const Range terms = p_.b.rows.all().part(term, kTerms);
      p_.a.columns.offsets(terms, a_terms.data());
      const T* b = block.data();
      if (in.packed_b) {
        b = in.packed_b + channels.first * depth() + term * channels.count;
      } else {
        pack_block(in.b, terms, channels, block.data());
      }
      for (int64_t i = 0; i < rows.count; ++i) {
        multiply_({a + starts[i], a_terms.data(), terms.count, b, channels.count,
                   sums + i * channels.count});
      }
    }
  }

  Product p_;
  void (*multiply_)(const ChannelProduct<T>&);
  ApplyLanes activate_ = nullptr;
};

}  // namespace

template <class T>
std::unique_ptr<Multiplier<T>> channel_multiplier(Product product,
                                                  const ProductKernels<T>& kernels) {
  return std::make_unique<ChannelMultiplier<T>>(std::move(product), kernels);
}

template std::unique_ptr<Multiplier<float>> channel_multiplier(Product,
                                                               const ProductKernels<float>&);
template std::unique_ptr<Multiplier<double>> channel_multiplier(Product,
                                                                const ProductKernels<double>&);

}  // namespace netlap::cpu
