#pragma once

#include <vector>

#include "runtime/tensor/tensor.h"

namespace netlap {

/// Of a tensor's finite elements; NaN if it has none.
struct Statistics {
  double min = 0;
  double max = 0;
  double mean = 0;
  double deviation = 0;
  int64_t non_finite = 0;
};

Statistics statistics_of(const Tensor& tensor);

struct RankedClass {
  int64_t index = 0;
  double score = 0;
  double probability = 0;
};

/// Whether it could be a classifier's scores: floats [batch, classes], perhaps with more axes of 1.
bool holds_classes(const Tensor& scores);

/// The best `count` classes of each sample. The probabilities are the softmax of the scores, unless
/// those are probabilities already.
std::vector<std::vector<RankedClass>> top_classes(const Tensor& scores, int64_t count);

}  // namespace netlap
