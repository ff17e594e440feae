#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/ir/builder.h"
#include "ops/primitives/conv.h"

namespace netlap {

/// Another subgraph for the work of one node.
struct Candidate {
  std::string name;
  /// Gets the node's inputs, and returns what stands for its result.
  std::function<Value(Builder&, const Values&)> build;
};

/// The rewrites that could be faster on a GPU than the op itself. Only timing can tell.
std::vector<Candidate> candidates_for(const Op& op, Types inputs);

// The families. Each appends what it has for the problem, if anything.
void offer_gemm(const ConvProblem& problem, std::vector<Candidate>& candidates);
void offer_as_forward(const ConvProblem& problem, std::vector<Candidate>& candidates);
void offer_padded_channels(const ConvProblem& problem, std::vector<Candidate>& candidates);
void offer_space_to_depth(const ConvProblem& problem, std::vector<Candidate>& candidates);
void offer_space_to_batch(const ConvProblem& problem, std::vector<Candidate>& candidates);
void offer_refolded(const ConvProblem& problem, std::vector<Candidate>& candidates);
void offer_chunks(const ConvProblem& problem, std::vector<Candidate>& candidates);
void offer_direct_sums(const ConvProblem& problem, std::vector<Candidate>& candidates);
void offer_padded_matmul(const Op& matmul, Types inputs, std::vector<Candidate>& candidates);

/// Whether it is the gradient of a filter so small that one pass over memory gives all its sums.
bool is_few_long_sums(const ConvProblem& problem);

/// The convolution in about `parts` pieces, along the batch if it is that large, else along axis 2.
Candidate chunked(const ConvProblem& problem, int64_t parts);

/// The channels that fill the 16 bytes in which tensor cores load their operands.
constexpr int64_t aligned_channels(DType dtype) { return 16 / size_of(dtype); }

/// Applies an epilogue to a product as separate pointwise work. `inputs` are the fused node's.
Value spell_epilogue(Builder& b, Value product, const Epilogue& epilogue, const Values& inputs,
                     int64_t channel_axis);

/// [N, C, spatial...] as [N, spatial..., C], and back.
Value to_channels_last(Builder& b, Value x);
Value from_channels_last(Builder& b, Value x);

}  // namespace netlap
