#pragma once

#include <optional>
#include <string>

#include "graph/ir/graph.h"
#include "graph/options.h"
#include "runtime/base/pattern.h"

namespace netlap {

/// Recasts a graph's F16, BF16 and F32 work for a policy whose products run in `storage`. With a
/// 16-bit `storage`, activations are kept in it too, but not what derives from a sum, a square, an
/// exponential or a constant beyond its range, not a spectrogram front end, and not the nodes that
/// the regular expression `keep_fp32` is found in. Inputs, outputs and variables keep their types.
void apply_precision(Graph& graph, DType storage, const std::string& keep_fp32);

/// Says which products may round their FP32 operands for the tensor cores.
class Tf32Policy {
 public:
  explicit Tf32Policy(const CompileOptions& options);
  bool allows(const Origin& origin) const;

 private:
  bool is_on_;
  std::optional<Pattern> kept_;
};

}  // namespace netlap
