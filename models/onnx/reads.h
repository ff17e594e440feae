#pragma once

#include <functional>
#include <set>
#include <string>

#include "models/onnx/document.h"

namespace netlap::onnx {

/// What one input of a node serves as.
enum class Read : uint8_t {
  Operand,
  Setting,   ///< it configures the operator, as a bound does
  PassedOn,  ///< whatever the node's first output serves as
};

/// By the table of operators. An Identity passes its input on.
Read read_of(const Operation& operation, size_t input, int opset);

/// A name may be in both.
struct Reads {
  std::set<std::string> settings;
  std::set<std::string> operands;
};

using ReadRule = std::function<Read(const Operation& operation, size_t input, int opset)>;

/// How the main graph's names are read, through subgraphs and calls of functions.
Reads find_reads(const Document& document, const ReadRule& rule = read_of);

}  // namespace netlap::onnx
