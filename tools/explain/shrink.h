#pragma once

#include <functional>

#include "models/onnx/test_data.h"

namespace netlap {

/// A model, its inputs, and the outputs that it gives in FP32 on the CPU.
struct Reproducer {
  Network network;
  onnx::TestData data;
};

/// All nodes, with the inputs' sizes fixed. Throws an InputError if the model draws random numbers.
Reproducer whole_model(const Network& network, const NamedTensors& inputs);

/// Delta debugging: leaves out ever shorter runs of nodes for as long as the fault still shows. The
/// values that the missing nodes gave become inputs. No single node of the result can be left out.
Reproducer shrink(Reproducer failing, const std::function<bool(const Reproducer&)>& shows_fault);

}  // namespace netlap
