#pragma once

#include <string>
#include <vector>

#include "graph/ir/graph.h"
#include "ops/primitives/conv.h"

namespace netlap::test {

struct Case {
  std::string name;
  Graph graph;
  double tolerance = 1e-5;
};

/// Graphs that between them take every path of the fused and pooling kernels.
std::vector<Case> kernel_cases();

/// Each has a node named "product" that can be chained to what follows it.
std::vector<Case> chain_cases();

/// The same for the first layer of an image network, with or without pooling.
std::vector<Case> image_cases();

/// Two or three products, all named "product", that one kernel can do. The names of those whose
/// weights are too large to stay in shared memory start with "streamed".
std::vector<Case> pair_cases();

struct ConvCase {
  std::string name;
  Shape x;
  Shape w;
  Window window;
  int64_t groups = 1;

  /// One node named "conv": the convolution with bias, residual and ReLU, or one of its gradients.
  Graph graph(ConvProblem::Result result, DType dtype) const;
};

/// Convolutions that between them are offered every candidate.
std::vector<ConvCase> conv_cases();

/// Those whose weight gradient is offered the engine wgmma-rows.
std::vector<ConvCase> row_cases();

}  // namespace netlap::test
