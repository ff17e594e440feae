#pragma once

#include <map>
#include <optional>

#include "models/audio/vocabulary.h"
#include "models/evaluate/error_rate.h"
#include "models/evaluate/scorer.h"
#include "models/model.h"

namespace netlap {

/// Labels count with the weights of their samples.
struct ClassMetrics {
  double labels = 0;
  double correct = 0;
  std::map<int64_t, double> mistaken_for;  ///< by the class that had the highest score
};

/// Sums over all batches so far, so they do not depend on how the samples were batched.
struct Metrics {
  double loss_sum = 0;
  double loss_terms = 0;

  // If the targets are classes:
  std::vector<ClassMetrics> classes;
  double labels = 0;
  double correct = 0;
  double in_top5 = 0;

  // For CTC, by greedy decoding. Words and characters need a vocabulary.
  ErrorRate tokens;
  ErrorRate words;
  ErrorRate characters;

  double loss() const { return loss_sum / loss_terms; }
};

struct EvaluatorOptions {
  Loss loss;
  std::optional<Vocabulary> vocabulary;
  /// Each batch is one audio clip. It runs at its own length, without the silence that pads it.
  bool single_clips = false;
};

/// Runs a network for inference on labelled batches, and sums up how well it does. A network in
/// training mode is switched to inference first.
class Evaluator {
 public:
  Evaluator(const Network& network, EvaluatorOptions options, std::shared_ptr<Backend> backend,
            CompileOptions compile);

  /// What a batch holds is described in batch.h. Its labels must lie in host memory.
  void add(NamedTensors batch);

  const Metrics& metrics() const { return metrics_; }
  Model& model() { return model_; }

 private:
  void add_classes(const BatchScores& scores, const std::vector<double>& weights);
  void add_transcripts(const BatchScores& scores, const NamedTensors& labels,
                       const std::vector<double>& weights);

  EvaluatorOptions options_;
  std::string output_;
  Model model_;
  Scorer scorer_;
  Metrics metrics_;
};

}  // namespace netlap
