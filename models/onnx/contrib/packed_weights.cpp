#include "models/onnx/contrib/packed_weights.h"

#include "models/onnx/shapes.h"
#include "runtime/base/text.h"
#include "runtime/base/thread_pool.h"
#include "runtime/tensor/constant_memo.h"

namespace netlap::onnx {
namespace {

/// Reads rows of packed codes.
class Codes {
 public:
  Codes(const Tensor& packed, int64_t rows, int64_t columns, int64_t bits, std::string_view what)
      : bytes_(packed.values<const uint8_t>()), row_bytes_(packed.count() / rows), bits_(bits) {
    if (row_bytes_ * rows == packed.count() && row_bytes_ >= ceil_div(columns * bits, 8)) return;
    fail("{} cannot hold {} rows of {} {} of {} bits", to_string(packed.type()), rows, columns,
         what, bits);
  }

  float at(int64_t row, int64_t column) const {
    const int64_t bit = column * bits_;
    return static_cast<float>((bytes_[row * row_bytes_ + bit / 8] >> bit % 8) & ((1 << bits_) - 1));
  }

 private:
  std::span<const uint8_t> bytes_;
  int64_t row_bytes_;
  int64_t bits_;
};

std::vector<float> per_block(const Tensor& values, int64_t rows, int64_t blocks,
                             std::string_view what) {
  if (values.count() == rows * blocks) return values.to_vector<float>();
  fail("{} rows of {} blocks need as many {}, but have {}", rows, blocks, what,
       to_string(values.type()));
}

std::vector<float> zero_points(const PackedWeights& w, int64_t blocks) {
  if (w.zeros && is_float(w.zeros.dtype()))
    return per_block(w.zeros, w.rows, blocks, "zero points");
  std::vector<float> zeros(w.rows * blocks, static_cast<float>(1 << (w.bits - 1)));
  if (!w.zeros) return zeros;
  const Codes codes(w.zeros, w.rows, blocks, w.bits, "zero points");
  for (int64_t i = 0; i < std::ssize(zeros); ++i) zeros[i] = codes.at(i / blocks, i % blocks);
  return zeros;
}

Shape block_of_each_column(const PackedWeights& w, int64_t blocks) {
  Shape owners(w.columns);
  for (int64_t i = 0; i < w.columns; ++i) owners[i] = i / w.block;
  if (!w.blocks) return owners;
  owners = w.blocks.to_vector<int64_t>();
  bounded(std::ssize(owners), w.columns, blocks * w.block, "the length of g_idx");
  for (const int64_t owner : owners) bounded(owner, 0, blocks - 1, "an element of g_idx");
  return owners;
}

Tensor compute(const PackedWeights& w) {
  const int64_t blocks = ceil_div(w.columns, w.block);
  const Codes codes(w.codes, w.rows, w.columns, w.bits, "weights");
  const std::vector<float> scales = per_block(w.scales, w.rows, blocks, "scales");
  const std::vector<float> zeros = zero_points(w, blocks);
  const Shape owners = block_of_each_column(w, blocks);
  const Tensor matrix({DType::F32, {w.rows, w.columns}});
  const std::span<float> values = matrix.values<float>();
  parallel_for(w.rows, ceil_div(65536, w.columns), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t column = 0; column < w.columns; ++column) {
        const int64_t block = row * blocks + owners[column];
        values[row * w.columns + column] = (codes.at(row, column) - zeros[block]) * scales[block];
      }
    }
  });
  return matrix.cast(w.scales.dtype());
}

}  // namespace

Tensor dequantized(const PackedWeights& w) {
  if (w.bits != 2 && w.bits != 4 && w.bits != 8) fail("bits = {} is not supported", w.bits);
  bounded(w.rows, 1, INT32_MAX, "the number of outputs");
  bounded(w.columns, 1, INT32_MAX, "the number of inputs");
  std::vector<Tensor> sources = {w.codes, w.scales};
  if (w.zeros) sources.push_back(w.zeros);
  if (w.blocks) sources.push_back(w.blocks);
  const std::string what =
      fmt::format("dequantized {} {} {} {}", w.rows, w.columns, w.bits, w.block);
  return ConstantMemo::tensors(sources, what, [&] { return std::vector{compute(w)}; })[0];
}

}  // namespace netlap::onnx
