#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "models/onnx/limits.h"
#include "models/onnx/shapes.h"
#include "models/onnx/site.h"

namespace netlap::onnx {

/// An ONNX operator, as one function that spells it in primitives.
struct Operator {
  enum Kind : uint8_t {
    Smooth,    ///< runs on the device, and a gradient flows through it
    Discrete,  ///< runs on the device, and has no gradient
    Planned,   ///< worked out on the CPU when the plan is made
    Composed,  ///< written with other operators, whose rules for capacities it thereby gets
  };

  std::string_view name;
  Items (*import)(Builder& b, const Site& op) = nullptr;
  int since = kOldestOpset;  ///< the first opset that has it
  Kind kind = Smooth;
  /// The inputs that configure it, such as bounds. An initializer that serves as nothing else is
  /// not trained.
  std::vector<size_t> settings;
};

using Operators = std::vector<Operator>;

// One table a file in operators/.
Operators activation_operators();
Operators arithmetic_operators();
Operators control_flow_operators();
Operators convolution_operators();
Operators generator_operators();
Operators indexing_operators();
Operators matrix_operators();
Operators normalization_operators();
Operators pooling_operators();
Operators quantization_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resize_operators();
Operators sampling_operators();
Operators selection_operators();
Operators sequence_operators();
Operators shape_operators();
Operators signal_operators();

/// Those of the standard, sorted by name.
const Operators& all_operators();
/// Null if that opset has no such operator, or it is not written here.
const Operator* find_operator(std::string_view name, int opset);

}  // namespace netlap::onnx
