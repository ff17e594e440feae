// Weights that are quantised in blocks. A product's are turned into floats when the plan is made.
#include "models/onnx/contrib/composer.h"
#include "models/onnx/contrib/contrib.h"
#include "models/onnx/contrib/packed_weights.h"
#include "runtime/tensor/constant_memo.h"

namespace netlap::onnx {
namespace {

Items matmul_n_bits(Builder& b, const Site& op) {
  // `accuracy_level` allows narrower arithmetic, and never demands it.
  const Composer c(b, op, 6,
                   {"K", "N", "accuracy_level", "bits", "block_size", "weight_prepacked"});
  c.expect_default("weight_prepacked", 0);
  const Tensor weights = dequantized(
      {c.count("N"), c.count("K"), op.integer("bits", 4), c.count("block_size"), c.stored(1),
       c.stored(2), op.has(3) ? c.stored(3) : Tensor(), op.has(4) ? c.stored(4) : Tensor()});
  return results({call("MatMul", {c[0], c.constant(weights).transpose({1, 0})}) + c.optional(5)});
}

/// What bitsandbytes' 4-bit codes stand for: a float with 2 exponent bits, or a quantile of the
/// normal distribution.
std::vector<float> code_book(bool is_normal) {
  if (is_normal) {
    return {-1.0F,        -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F,
            -0.09105004F, 0.0F,        0.0795803F,   0.1609302F,   0.2461123F,   0.33791524F,
            0.44070983F,  0.562617F,   0.72295684F,  1.0F};
  }
  std::vector<float> book = {0, 0.0625F, 8, 12, 4, 6, 2, 3};
  for (float& value : book) value /= 12;
  for (size_t i = 0; i < 8; ++i) book.push_back(-book[i]);
  return book;
}

/// Here the blocks run on from row to row, and the first code of a byte is in its high half.
Items matmul_bnb4(Builder& b, const Site& op) {
  const Composer c(b, op, 3, {"K", "N", "block_size", "quant_type", "training_mode", "transB"});
  const TensorType type{DType::F32, {c.count("N"), c.count("K")}};
  const int64_t block = c.count("block_size");
  const int64_t kind = bounded(op.integer("quant_type"), 0, 1, "quant_type");
  const std::vector<Tensor> sources = {c.stored(1), c.stored(2)};
  if (sources[0].count() < ceil_div(type.count(), 2) ||
      sources[1].count() < ceil_div(type.count(), block)) {
    fail("{} and {} are too short for {}", to_string(sources[0].type()),
         to_string(sources[1].type()), to_string(type));
  }
  const auto compute = [&] {
    const std::span<const uint8_t> codes = sources[0].values<const uint8_t>();
    const std::vector<float> scales = sources[1].to_vector<float>();
    const std::vector<float> book = code_book(kind == 1);
    const Tensor matrix(type);
    int64_t i = 0;
    for (float& value : matrix.values<float>()) {
      value = book[(codes[i / 2] >> (i % 2 == 0 ? 4 : 0)) & 15] * scales[i / block];
      ++i;
    }
    return std::vector{matrix.cast(sources[1].dtype())};
  };
  const std::string what = fmt::format("bnb4 {} {} {}", to_string(type), block, kind);
  const Expr weights = c.constant(ConstantMemo::tensors(sources, what, compute)[0]);
  return results(
      {call("MatMul", {c[0], op.flag("transB", true) ? weights.transpose({1, 0}) : weights})});
}

Items matmul_block_fp8(Builder& b, const Site& op) {
  const Composer c(b, op, 5, {"block_size"});
  Expr x = c[0];
  if (op.has(3)) {
    const Expr codes =
        call("QuantizeLinear", {x.cast(DType::F32), c[3], c.number(0, DType::F8E4M3)});
    x = call("DequantizeLinear", {codes, c[3]}).cast(x.dtype());
  }
  const Expr weights = call("DequantizeLinear", {c.ranked(1, 2, 2), c[2]},
                            {{"axis", 1}, {"block_size", c.count("block_size", 128)}});
  return results({call("MatMul", {x, weights.cast(x.dtype()).transpose({1, 0})}) + c.optional(4)});
}

/// The codes in each byte of the last axis, from the lowest bits up.
Expr unpacked(const Expr& bytes, int64_t bits) {
  if (bits == 8) return bytes;
  Shape shifts;
  for (int64_t shift = 0; shift < 8; shift += bits) shifts.push_back(shift);
  const Expr amounts = bytes.composer().integers(shifts).cast(DType::U8);
  const Expr shifted = call("BitShift", {bytes.unsqueeze({-1}), amounts}, {{"direction", "RIGHT"}});
  Operands shape(bytes.rank() - 1, 0);
  shape.emplace_back(bytes.size(-1) * std::ssize(shifts));
  return call("BitwiseAnd", {shifted, (1 << bits) - 1}).reshape(shape);
}

/// The table stays in codes, and only the rows that are looked up become floats.
Items gather_block_quantized(Builder& b, const Site& op) {
  const Composer c(b, op, 4, {"bits", "block_size", "gather_axis", "quantize_axis"});
  const Expr table = c.ranked(0, 1, kMostAxes);
  const int64_t axis = to_axis(op.integer("gather_axis", 0), table.rank());
  const int64_t blocked = to_axis(op.integer("quantize_axis", 1), table.rank());
  const int64_t block = c.count("block_size", 128);
  const bool is_packed = table.dtype() == DType::U8;
  const int64_t bits = is_packed ? op.integer("bits", 4) : 8;
  if (bits != 2 && bits != 4 && bits != 8) fail("bits = {} is not supported", bits);
  if (bits < 8 && (axis == blocked || blocked != table.rank() - 1)) {
    fail("quantize_axis = {} is not supported for packed bytes", blocked);
  }
  const Expr indices = c[1].cast(DType::I64);
  const Expr codes = unpacked(table.take(indices, axis), bits).cast(DType::F32);
  const auto for_each_code = [&](const Expr& per_block, int64_t width) {
    if (axis == blocked) {
      const Expr counted = where(less(indices, 0), indices + table.size(axis), indices);
      return per_block.take(counted / block, axis).cast(DType::F32);
    }
    const int64_t moved = blocked < axis ? blocked : blocked + indices.rank() - 1;
    const Expr rows = unpacked(per_block.take(indices, axis), width).cast(DType::F32);
    return rows.take(codes.positions(moved) / block, moved);
  };
  const Expr zero =
      op.has(3) ? for_each_code(c[3], bits) : c.number(is_packed ? 1 << (bits - 1) : 0, DType::F32);
  return results({((codes - zero) * for_each_code(c[2], 8)).cast(c[2].dtype())});
}

}  // namespace

Operators contrib_block_quantized_operators() {
  return {composed("com.microsoft.GatherBlockQuantized", gather_block_quantized, {2}),
          composed("com.microsoft.MatMulBlockQuantizedFp8Weight", matmul_block_fp8, {2, 3}),
          composed("com.microsoft.MatMulBnb4", matmul_bnb4, {2}),
          composed("com.microsoft.MatMulNBits", matmul_n_bits, {2, 3})};
}

}  // namespace netlap::onnx
