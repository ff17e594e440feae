#include <algorithm>
#include <map>

#include "ops/cuda/driver/context.h"
#include "ops/cuda/libraries/attention_graph.h"
#include "ops/cuda/libraries/library_engines.h"
#include "ops/primitives/attention.h"
#include "runtime/base/text.h"

namespace netlap::cuda {
namespace {

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(std::shared_ptr<AttentionGraph> graph, size_t plan)
      : graph_(std::move(graph)), plan_(plan), workspace_bytes_(graph_->build(plan)) {}

  int64_t workspace_bytes() const override { return workspace_bytes_; }
  void launch(const KernelArgs& args) override { graph_->launch(plan_, args); }

 private:
  std::shared_ptr<AttentionGraph> graph_;
  size_t plan_;
  int64_t workspace_bytes_;
};

/// cuDNN's heuristics also answer for some calls that its kernels cannot run.
bool is_supported(const Call& call, const Installation& installation) {
  const Attention* op = plain_attention_of(call);
  const auto* gradient = call.op.as<AttentionGrad>();
  if (!op || op->dropout || (gradient && gradient->with_bias_gradient) ||
      (op->biased && !call.inputs[Attention::kBiasInput].is_dense())) {
    return false;
  }
  const Shape& q = call.inputs[0].shape;
  const Shape& v = call.inputs[2].shape;
  return is_16_bit_float(call.inputs[0].dtype) && std::max(q[3], v[3]) <= 256 &&
         std::max(q[0], q[1]) <= UINT16_MAX &&
         !needs(Workaround::NoFusedAttention, installation, call);
}

/// The layers of a network make the same call, and share its compiled plans. One thread must not
/// run another's.
std::shared_ptr<AttentionGraph> graph_for(const Call& call, Context& context, bool deterministic) {
  thread_local std::map<std::string, std::weak_ptr<AttentionGraph>> known;
  std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
  auto& entry = known[fmt::format("{} {} {}", context.device(), deterministic, to_string(call))];
  if (std::shared_ptr<AttentionGraph> graph = entry.lock()) return graph;
  auto graph = std::make_shared<AttentionGraph>(call, context, deterministic);
  entry = graph;
  return graph;
}

}  // namespace

void offer_cudnn_attention(const Call& call, Context& context, std::vector<Engine>& engines) {
  if (!is_supported(call, context.installation())) return;
  const bool backward = call.op.as<AttentionGrad>() != nullptr;
  // All take seconds to compile, but the first ones are timed however well our own kernels do.
  constexpr int kAlwaysTimed = 2;
  int offered = 0;
  for (const bool deterministic : {false, true}) {
    if (!backward && deterministic) break;
    const std::shared_ptr<AttentionGraph> graph = graph_for(call, context, deterministic);
    for (size_t plan = 0; plan < graph->plans().size(); ++plan) {
      engines.push_back(
          {.name = "cudnn " + graph->plans()[plan] + (deterministic ? " ordered" : ""),
           .instantiate = [=] { return std::make_shared<AttentionKernel>(graph, plan); },
           .tensor_cores = true,
           .deterministic = deterministic || !backward,
           .slow_to_build = ++offered > kAlwaysTimed,
           .compiles_in_each_process = true});
    }
  }
}

}  // namespace netlap::cuda
