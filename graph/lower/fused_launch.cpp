#include "graph/lower/fused_launch.h"

namespace netlap {

std::optional<FusedLaunch> FusedLaunch::of(const Plan& plan, size_t number) {
  const auto* fused = plan.calls[number].op.as<Fused>();
  if (!fused) return std::nullopt;
  return FusedLaunch{*fused, plan.program.launches[number]};
}

Call FusedLaunch::call() const {
  Call call{fused};
  for (const Operand& input : launch.inputs) call.inputs.push_back(input.view);
  for (const Operand& output : launch.outputs) call.outputs.push_back(output.view);
  return call;
}

void FusedLaunch::put_in(Plan& plan, size_t number) const {
  const Call& made = plan.calls[number] = call();
  LaunchInfo& info = (plan.program.launches[number] = launch).info;
  info.detail = fused.summary();
  info.flops = made.flops();
  info.bytes = made.bytes();
}

}  // namespace netlap
