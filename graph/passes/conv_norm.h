#pragma once

#include "graph/ir/builder.h"

namespace netlap {

/// [A, B] for [N, A, ...] and [N, B, ...]: the sums, over all positions, of each channel of one
/// times each channel of the other, in the widened type. The positions are split so as to keep
/// about `blocks` thread blocks busy.
Value channel_products(Builder& b, Value left, Value right, int64_t blocks);

/// The batch statistics of a 1x1 convolution, from those of its input. Where the convolution widens
/// C channels to K, its result then needs no trip to memory before it is normalised. All is in the
/// widened type. The Builder shares these nodes between the forward and the backward pass.
struct ConvMoments {
  ConvMoments(Builder& b, Value x, Value filter, int64_t blocks);

  double count;      ///< of positions
  Value w;           ///< [K, C]
  Value x_sums;      ///< [1, C]
  Value w_products;  ///< [K, C]: the channel products of the result and x
  Value mean;        ///< [K, 1]
  Value variance;    ///< [K, 1]
};

}  // namespace netlap
