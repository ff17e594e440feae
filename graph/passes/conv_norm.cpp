#include "graph/passes/conv_norm.h"

#include <algorithm>

#include "ops/primitives/matmul.h"
#include "ops/primitives/norm.h"

namespace netlap {
namespace {

constexpr int64_t kTile = 128;  ///< the side of a typical GEMM tile
constexpr int64_t kLeastPositionsPerPart = 256;

int64_t positions_in(const TensorType& type) { return type.count() / type.shape[1]; }

}  // namespace

Value channel_products(Builder& b, Value left, Value right, int64_t blocks) {
  const Shape result = {b.shape(left)[1], b.shape(right)[1]};
  const int64_t positions = positions_in(b.type(left));
  // The result has few tiles, so this is a split-K product with a tile for each block.
  // That also keeps the sums short: tensor cores truncate as they add.
  const int64_t tiles = ceil_div(result[0], kTile) * ceil_div(result[1], kTile);
  int64_t parts =
      std::max<int64_t>(std::min(blocks / tiles, positions / kLeastPositionsPerPart), 1);
  while (positions % parts != 0) --parts;
  const auto split = [&](Value x) {
    return b.reshape(b.transpose(x, channels_last(b.rank(x))),
                     {parts, positions / parts, b.shape(x)[1]});
  };
  const Value each = b.emit(MatMul{.wide = true}, {b.swap_axes(split(left), 1, 2), split(right)});
  return b.reshape(b.sum(each, {0}), result);
}

ConvMoments::ConvMoments(Builder& b, Value x, Value filter, int64_t blocks)
    : count(static_cast<double>(positions_in(b.type(x)))),
      w(b.widen(b.reshape(filter, {b.shape(filter)[0], b.shape(filter)[1]}))),
      x_sums(b.reshape(b.sum(b.widen(x), ConvNorm().norm(b.rank(x)).axes), {1, b.shape(x)[1]})),
      w_products(b.matmul(w, channel_products(b, x, x, blocks))),
      mean(b.div(b.sum(b.mul(w, x_sums), {1}), count)),
      variance(
          b.max(b.sub(b.div(b.sum(b.mul(w_products, w), {1}), count), b.mul(mean, mean)), 0.0)) {}

}  // namespace netlap
