// Convolutions and matrix products of 8-bit integers, summed in 32 bits. The instructions multiply
// U8 by I8, so a signed a is raised by 128 as it is packed, and the sums start from what undoes
// that.
#include <cstring>

#include "ops/cpu/byte_kernels.h"
#include "ops/cpu/offers.h"
#include "ops/cpu/product_plan.h"
#include "ops/cpu/shared_weights.h"
#include "runtime/base/hash.h"
#include "runtime/base/text.h"
#include "runtime/base/thread_pool.h"

namespace netlap::cpu {
namespace {

constexpr int64_t kBlockRows = 8 * kByteTileRows;

/// The sums of one block of rows and one strip of columns, on their way to the result.
struct Staging {
  alignas(64) std::array<int32_t, kBlockRows * kByteStripColumns> sums;
  alignas(64) std::array<float, kBlockRows * kByteStripColumns> values;
  alignas(64) std::array<float, kBlockRows * kByteStripColumns> spare;
};

class QuantizedKernel final : public Kernel {
 public:
  QuantizedKernel(const Call& call, const ByteKernels& kernels)
      : plan_(*plan_products(call)),
        p_(plan_.products.front()),
        kernels_(kernels),
        b_(call.inputs[1]),
        result_(call.outputs[0].dtype),
        a_is_signed_(call.inputs[0].dtype == DType::I8),
        packs_once_(call.is_constant(1)),
        depth_(round_up(p_.b.rows.size(), kernels.terms)),
        panels_(ceil_div(p_.b.columns.size(), kernels.columns)),
        padded_bytes_(plan_.padding ? round_up(plan_.padding->padded.count(), 64) : 0) {}

  int64_t workspace_bytes() const override {
    return padded_bytes_ + (packs_once_ ? 0 : packed_bytes());
  }

  void prepare(const KernelArgs& args) override {
    if (!packs_once_) return;
    const auto* b = static_cast<const int8_t*>(args.inputs[1]);
    const std::string key = fmt::format("{} {} {}{}{};{}", kernels_.name, a_is_signed_,
                                        p_.b.batch.text(), p_.b.rows.text(), p_.b.columns.text(),
                                        digest(b + b_.first() - b_.offset, b_.end() - b_.first()));
    packed_ = shared_weights(key, [&] {
      const Memory memory = allocate_host_memory(packed_bytes());
      pack(b, memory.get());
      return memory;
    });
  }

  void launch(const KernelArgs& args) override {
    auto* workspace = static_cast<std::byte*>(args.workspace);
    const auto* a = static_cast<const uint8_t*>(args.inputs[0]);
    if (plan_.padding) {
      copy_padded(*plan_.padding, a, reinterpret_cast<uint8_t*>(workspace));
      a = reinterpret_cast<const uint8_t*>(workspace);
    }
    std::byte* packed = packs_once_ ? packed_.get() : workspace + padded_bytes_;
    if (!packs_once_) pack(static_cast<const int8_t*>(args.inputs[1]), packed);

    const Range rows = p_.c.rows.all();
    const int64_t down = ceil_div(rows.count, kBlockRows);
    const int64_t height = round_up(ceil_div(rows.count, down), kByteTileRows);
    const int64_t work = height * steps() * kByteStripColumns;
    const int64_t strips = ceil_div(p_.c.columns.size(), kByteStripColumns);
    // Strips count fastest, so a thread packs its rows of a once for all its strips.
    parallel_for(p_.c.batch.size() * down * strips, ceil_div(kThreadWork, work),
                 [&](int64_t begin, int64_t end) {
                   thread_local std::vector<int32_t> block;
                   block.resize(std::max<size_t>(block.size(), height * steps()));
                   for (int64_t i = begin; i < end; ++i) {
                     const int64_t matrix = i / strips / down;
                     const Range band = rows.part(i / strips % down * height, height);
                     if (i == begin || i % strips == 0) {
                       pack_rows(a + p_.a.start(matrix), band, block.data());
                     }
                     multiply(args, block.data(), packed, matrix, band, i % strips);
                   }
                 });
  }

 private:
  int64_t steps() const { return depth_ / kernels_.terms; }
  int64_t panel_bytes() const { return (depth_ + int64_t{sizeof(int32_t)}) * kernels_.columns; }
  int64_t packed_bytes() const { return p_.c.batch.size() * panels_ * panel_bytes(); }
  Range columns_of(int64_t panel) const {
    return p_.b.columns.all().part(panel * kernels_.columns, kernels_.columns);
  }

  /// Lays b out as `ByteTile::panel` says, with zeros beyond its edges.
  void pack(const int8_t* b, std::byte* packed) const {
    const Range terms = p_.b.rows.all();
    const auto pack_panels = [&](int64_t begin, int64_t end) {
      std::vector<uint8_t> column(depth_);
      for (int64_t i = begin; i < end; ++i) {
        auto* panel = reinterpret_cast<int32_t*>(packed + i * panel_bytes());
        std::memset(panel, 0, panel_bytes());
        const Range columns = columns_of(i % panels_);
        for (int64_t j = 0; j < columns.count; ++j) {
          gather(reinterpret_cast<const uint8_t*>(b) + p_.b.start(i / panels_), p_.b.columns,
                 {columns.first + j, 1}, p_.b.rows, terms, column.data(), 0);
          for (int64_t k = 0; a_is_signed_ && k < terms.count; ++k) {
            panel[j] -= 128 * static_cast<int8_t>(column[k]);
          }
          auto* elements = reinterpret_cast<uint8_t*>(panel + kernels_.columns);
          for (int64_t step = 0; step < steps(); ++step) {
            for (int64_t k = 0; k < kernels_.terms; ++k) {
              elements[(step * kernels_.columns + j) * kernels_.terms + k] =
                  column[step * kernels_.terms + k];
            }
          }
        }
      }
    };
    parallel_for(p_.c.batch.size() * panels_, ceil_div(kThreadWork / 16, panel_bytes()),
                 pack_panels);
  }

  void pack_rows(const uint8_t* a, Range rows, int32_t* block) const {
    thread_local std::vector<uint8_t> gathered;
    gathered.resize(std::max<size_t>(gathered.size(), rows.count * depth_));
    gather(a, p_.a.rows, rows, p_.a.columns, p_.a.columns.all(), gathered.data(), depth_);
    kernels_.pack(gathered.data(), rows.count * depth_, a_is_signed_ ? 128 : 0, block);
  }

  /// Computes up to `kByteStripColumns` columns of a block of rows.
  void multiply(const KernelArgs& args, const int32_t* block, const std::byte* packed,
                int64_t matrix, Range rows, int64_t strip) const {
    thread_local Staging staging{};
    const Range columns = p_.b.columns.all().part(strip * kByteStripColumns, kByteStripColumns);
    for (int64_t column = 0; column < columns.count; column += kernels_.columns) {
      const int64_t panel = matrix * panels_ + (columns.first + column) / kernels_.columns;
      for (int64_t row = 0; row < rows.count; row += kByteTileRows) {
        kernels_.multiply({block + row * steps(), steps(), packed + panel * panel_bytes(),
                           &staging.sums[row * kByteStripColumns + column]});
      }
    }
    const int64_t start =
        p_.c.start(matrix) + p_.c.rows.offset(rows.first) + p_.c.columns.offset(columns.first);
    const Tile tile{rows.count, columns.count, p_.c.rows.run_stride(), p_.c.columns.run_stride()};
    const void* lanes = staging.sums.data();
    if (plan_.epilogue.scaled_to) {
      scale(args, {matrix * p_.bias_stride + columns.first, columns.count}, rows.count, staging);
      lanes = finish(args, start, tile, staging);
    } else {
      close_gaps(staging.sums.data(), tile);
    }
    storer(result_)(lanes, tile,
                    static_cast<std::byte*>(args.outputs[0]) + start * size_of(result_));
  }

  /// Lanes have no gaps between their rows, but the last strip may be narrower than the others.
  template <class T>
  static void close_gaps(T* rows, const Tile& tile) {
    for (int64_t row = 1; tile.columns < kByteStripColumns && row < tile.rows; ++row) {
      std::copy_n(rows + row * kByteStripColumns, tile.columns, rows + row * tile.columns);
    }
  }

  void scale(const KernelArgs& args, Range channels, int64_t rows, Staging& staging) const {
    const auto vector_of = [&](bool is_there, size_t input) {
      std::array<float, kByteStripColumns> vector{};
      if (!is_there) return vector;
      std::copy_n(static_cast<const float*>(args.inputs[input]) + channels.first, channels.count,
                  vector.begin());
      return vector;
    };
    const Epilogue& epilogue = plan_.epilogue;
    kernels_.scale(staging.sums.data(), rows, vector_of(true, epilogue.scale_input()).data(),
                   vector_of(epilogue.bias, Epilogue::bias_input()).data(), staging.values.data());
  }

  /// The rest of the epilogue. Returns the lanes to store.
  const void* finish(const KernelArgs& args, int64_t start, const Tile& tile,
                     Staging& staging) const {
    const Epilogue& epilogue = plan_.epilogue;
    float* values = staging.values.data();
    float* spare = staging.spare.data();
    const auto apply = [&](Fn fn, DType type, void* to) {
      applier(fn, DType::F32, type)({values, spare}, to, tile.rows * tile.columns);
      return to;
    };
    close_gaps(values, tile);
    if (epilogue.residual) {
      const auto* residual = static_cast<const std::byte*>(args.inputs[epilogue.residual_input()]);
      loader(result_)(residual + start * size_of(result_), tile, spare);
      apply(Fn::Add, DType::F32, values);
    }
    if (epilogue.activation) apply(*epilogue.activation, DType::F32, values);
    return is_float(result_) ? values : apply(Fn::Saturate, result_, spare);
  }

  ProductPlan plan_;
  const Product& p_;
  const ByteKernels& kernels_;
  View b_;
  DType result_;
  bool a_is_signed_;
  bool packs_once_;
  int64_t depth_;
  int64_t panels_;
  int64_t padded_bytes_;
  Memory packed_;
};

}  // namespace

void offer_quantized_products(const Call& call, std::vector<Engine>& engines) {
  const DType result = call.outputs[0].dtype;
  if (call.inputs[1].dtype != DType::I8 || result == DType::F64) return;
  const std::optional<ProductPlan> plan = plan_products(call);
  if (!plan || (!plan->epilogue.scaled_to && result != DType::I32)) return;
  if (plan->epilogue.bias && call.inputs[Epilogue::bias_input()].dtype != DType::F32) return;
  const Matrix& c = plan->products.front().c;
  if (plan->by_channel || c.rows.run_length() != c.rows.size()) return;
  for (const ByteKernels* kernels : byte_kernels()) {
    engines.push_back({kernels->name, [call, kernels] {
                         return std::make_shared<QuantizedKernel>(call, *kernels);
                       }});
  }
}

}  // namespace netlap::cpu
