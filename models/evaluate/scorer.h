#pragma once

#include <memory>

#include "graph/compiler.h"
#include "models/train/batch.h"
#include "models/train/train_options.h"
#include "runtime/execute/executable.h"

namespace netlap {

struct BatchScores {
  double loss = 0;    ///< as training computes it
  double labels = 0;  ///< see LossValues
  double correct = 0;
  int64_t classes = 0;          ///< 0 unless the loss is cross-entropy
  std::vector<int64_t> wanted;  ///< if it is, each label's class
  /// For each label: the number of classes that come before it, in the order of falling
  /// scores and then of rising numbers, and the first class. A label whose score is NaN comes last.
  std::vector<int64_t> ranks;
  /// For CTC, the best class of each frame.
  std::vector<int64_t> best;
};

/// Computes a loss from a model's output where that lies, with the graph that training uses.
class Scorer {
 public:
  Scorer(const std::shared_ptr<Backend>& backend, Loss loss, bool classes_last);

  /// `output` may lie in the device's memory, and `name` is for messages. `labels` is a batch
  /// without the model's inputs.
  BatchScores score(const std::string& name, const Tensor& output, const NamedTensors& labels);

 private:
  void plan(const std::string& name, const TensorType& output, const BatchTypes& labels);

  Loss loss_;
  bool classes_last_;
  Compiler compiler_;
  Residents residents_;
  /// One plan is enough: it has no weights and is not tuned, so it is quickly made.
  std::unique_ptr<Executable> executable_;
  TensorType output_;
  BatchTypes labels_;
  int64_t classes_ = 0;
  bool takes_numbers_ = false;  ///< of classes, and not their probabilities
};

}  // namespace netlap
