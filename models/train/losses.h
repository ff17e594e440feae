#pragma once

#include "graph/ir/builder.h"
#include "models/train/batch.h"
#include "models/train/train_options.h"

namespace netlap {

/// Divides the loss of a batch in which nothing counts, which is then zero.
constexpr double kLeastWeight = 1e-30;

struct LossValues {
  Value loss;  ///< a scalar of the output's widened type
  /// The loss is the first over the second. Unlike the loss, they add up over batches.
  Value total;
  Value weight;
  /// If the target is classes, their probabilities, or zeros and ones: how many labels count, and
  /// how many of those the model gets right. Both are scalars of the loss's type, or else zero.
  Value labels;
  Value correct;
  int64_t classes = 0;  ///< 0 unless the target is the numbers of classes
  // For cross-entropy:
  int64_t class_axis = 0;  ///< of the output
  Value wanted;            ///< each label's class, or its most probable one
};

struct ClassLayout {
  /// Where the shapes allow both, the classes are on the last axis and not on axis 1.
  bool is_last = false;
  /// The logits may be computed in another way (see padded_classes.h), which is for steps on a GPU
  /// that do not keep the model's outputs.
  bool may_pad = false;
};

/// The output that the loss is taken of. Throws an InputError that lists the names.
const Output& scored_output(const Graph& graph, const Loss& loss);

/// The I32 number of the first of the highest scores.
Value best_class(Builder& b, Value scores, int64_t axis);

/// Adds the loss of a forward graph, and an Input for each tensor of the batch that it reads.
LossValues add_loss(Builder& b, const Loss& loss, const BatchTypes& batch,
                    ClassLayout classes = {});

/// Throws an InputError unless each value is one of the classes, or kIgnoredClass.
void expect_classes(const Tensor& target, int64_t classes);

/// What a batch needs beside the model's inputs: its types, and seeded random data of them.
BatchTypes target_types(const Loss& loss, const TensorType& output);
NamedTensors random_targets(const Loss& loss, const TensorType& output, uint64_t seed);

}  // namespace netlap
