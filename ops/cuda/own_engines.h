#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ops/launch/backend.h"
#include "runtime/base/work_ahead.h"

namespace netlap::cuda {

class Context;
struct Stage;

/// Compiles, loads and launches the kernels of ops/cuda/kernels/.
class OwnEngines {
 public:
  explicit OwnEngines(Context& context) : context_(context) {}

  /// The engines must not outlive this object; their kernels may.
  std::vector<Engine> engines(const Call& call);

  /// Starts to compile what these calls are likely to need.
  void anticipate(std::span<const Call> calls);

  struct Function;

 private:
  std::shared_ptr<Function> load(const Stage& stage, const Call& call);
  std::shared_ptr<Kernel> instantiate(const std::vector<Stage>& stages, int64_t workspace_bytes,
                                      const Call& call);

  Context& context_;
  /// By digest of the source. A module is unloaded when its last kernel goes.
  std::map<std::string, std::weak_ptr<Function>> loaded_;
  std::unique_ptr<WorkAhead> anticipated_;  ///< cubins, by the same keys
};

}  // namespace netlap::cuda
