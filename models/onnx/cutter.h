#pragma once

#include "models/onnx/importer.h"

namespace netlap::onnx {

/// Makes models of some of a document's nodes. The document must outlive it.
class Cutter {
 public:
  /// The parts have the shapes that these inputs give.
  Cutter(const Document& document, const NamedTensors& inputs);

  /// Whether its results do not depend on the elements of the inputs.
  bool is_constant(const Operation& operation);
  bool draws_random_numbers() { return !importer_.builder().graph().updates.empty(); }

  /// The main graph's operations for which `kept` is set. What they read from others becomes an
  /// input or, if it is constant, an initializer. The outputs are what the others read, and what
  /// nothing does. Throws an InputError if one of those is not a tensor.
  Document cut(const std::vector<bool>& kept, std::string name);

 private:
  const Document& document_;
  Importer importer_;
};

}  // namespace netlap::onnx
