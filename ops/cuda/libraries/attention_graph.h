#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ops/launch/call.h"
#include "runtime/execute/kernel.h"

namespace netlap::cuda {

class Context;

/// cuDNN's fused attention for one Attention or AttentionGrad call. It keeps cudnn-frontend, which
/// takes long to compile, out of other files.
class AttentionGraph {
 public:
  /// A `deterministic` gradient adds up dq in a fixed order, through a workspace of the scores'
  /// size.
  AttentionGraph(const Call& call, Context& context, bool deterministic);
  AttentionGraph(const AttentionGraph&) = delete;
  AttentionGraph& operator=(const AttentionGraph&) = delete;
  ~AttentionGraph();

  /// The names of the plans that cuDNN proposes, the best guess first. None if it cannot serve.
  const std::vector<std::string>& plans() const;

  /// Compiles the plan unless that has been done, which takes a second or two. Returns the bytes
  /// of its workspace.
  int64_t build(size_t plan);
  void launch(size_t plan, const KernelArgs& args) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace netlap::cuda
