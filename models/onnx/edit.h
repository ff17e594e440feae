#pragma once

#include "models/onnx/document.h"

// Changes to a model that leave all else in its file as it is.
namespace netlap::onnx {

/// Stores the names that were made up for unnamed nodes of the main graph. They come from the
/// nodes' positions, and would otherwise change with each insertion.
Document with_node_names(const Document& document);

/// The same model at `opset`, unless it has that or a later one. Throws an InputError if ONNX's
/// version converter cannot do it.
Document with_opset(const Document& document, int opset);

/// Makes one input of a node of the main graph read another value.
struct Rewiring {
  std::string node;  ///< the name of its first output
  size_t input = 0;
  std::string value;
  /// Nodes that go before it. One whose first output is defined already is not added again.
  std::vector<Operation> before;
};

/// Applies the rewirings, adds the initializers, and removes whatever is then unused.
Document rewired(const Document& document, const std::vector<Rewiring>& rewirings,
                 const NamedTensors& initializers);

}  // namespace netlap::onnx
