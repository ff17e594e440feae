#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "models/onnx/document.h"

// A file exported for training says so in its nodes, and every runtime obeys them. netlap's own
// training does not: it uses batch statistics and live dropout in any file (see ImportOptions).
namespace netlap::onnx {

/// A node that computes as in training.
struct TrainingNode {
  enum class Kind : uint8_t {
    BatchNorm,  ///< that uses the batch's statistics
    Dropout,    ///< whose flag is on. One that an input of the model switches does not count.
    /// The division that ends `(uniform < p) / p`, as PyTorch exports that layer's mask.
    StochasticDepth,
  };

  Kind kind = Kind::BatchNorm;
  std::string function;  ///< the qualified name of the one that it lies in, if any
  std::string output;    ///< its first

  // Of stochastic depth:
  std::string shaped_like;  ///< the tensor that gives the mask its shape
  double survival = 1;
  int64_t element_type = 0;  ///< in ONNX's numbering
};

constexpr std::string_view kHowToExport =
    "to train the model as PyTorch would, export it with "
    "training=torch.onnx.TrainingMode.TRAINING, "
    "do_constant_folding=False and dynamo=False";

/// Looks into subgraphs and functions too.
std::vector<TrainingNode> find_training_nodes(const Document& document);

inline bool is_in_training_mode(const Document& document) {
  return !find_training_nodes(document).empty();
}

/// Gives notice if there are any, since such a model's results are seldom what the user wants.
void note_training_mode(const Document& document);

/// The same model with those nodes in inference mode. Dropout nodes stay, with their ratios, and
/// stochastic depth becomes dropout of its mask, so the result can still be trained.
Document for_inference(const Document& document);

/// Gives notice of any node that draws random numbers in every mode.
void note_random_nodes(const Document& document);

}  // namespace netlap::onnx
