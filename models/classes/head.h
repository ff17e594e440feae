#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/onnx/document.h"

namespace netlap::onnx {

/// The last layer of a classifier, as the stored tensors that depend on its number of classes.
struct Head {
  /// A stored tensor, at the node that reads it.
  struct Operand {
    std::string reader;  ///< that node's first output
    int input = 0;
    std::string name;
    Tensor value;
    /// The axis of a parameter's classes, or the element of a list of sizes that counts them.
    int64_t place = 0;
    int64_t fan_in = 0;  ///< of a parameter's layer
  };

  int64_t classes = 0;
  bool is_convolution = false;
  std::vector<Operand> parameters;
  std::vector<Operand> sizes;  ///< such as the target of a Reshape after the layer

  /// The axis of the classes in a shape that the layer's result has come to.
  std::optional<int64_t> class_axis(const Shape& shape) const;
};

/// Searches back from the first output for a Gemm, a MatMul or a Conv with stored weights. It
/// passes biases, softmaxes, pools and changes of shape, and follows both terms where two heads are
/// averaged. Throws an InputError that names the node at which it could not go on.
Head find_head(const Document& document);

/// The same model with new values for the head's parameters, in their order, which have `classes`.
/// A tensor that other nodes read too stays for them, and the head gets one of its own.
Document with_head(const Document& document, const Head& head, int64_t classes,
                   const std::vector<Tensor>& parameters);

/// The same model without the operator `op`, such as "Softmax", if the output comes from one
/// through nothing but casts and reshapes. It is for running only, and must not be saved.
Document without_final(const Document& document, const std::string& output, const std::string& op);

}  // namespace netlap::onnx
