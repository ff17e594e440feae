#include <algorithm>
#include <array>

#include "ops/cuda/codegen/fused_stages.h"

namespace netlap::cuda {
namespace {

/// The exact forms of these functions take longer than a 16-bit element takes to arrive. The short
/// forms serve where every float input of the domain's size has 16 bits, and so a far larger error.
bool wants_fast_math(const Call& call, const Fused& fused) {
  const auto has_short_form = [](const Step& step) {
    return step.kind == Step::Kind::Apply && widened(step.dtype) == DType::F32 &&
           (step.fn == Fn::Exp || step.fn == Fn::Sigmoid || step.fn == Fn::Erf ||
            step.fn == Fn::Gelu || step.fn == Fn::GeluTanh);
  };
  bool has_narrow_input = false;
  for (const View& input : call.inputs) {
    if (!is_float(input.dtype) || input.distinct_bytes() < input.type().bytes()) continue;
    if (!is_16_bit_float(input.dtype)) return false;
    has_narrow_input = true;
  }
  return has_narrow_input && std::ranges::any_of(fused.steps, has_short_form);
}

OwnKernel kernel_for(const Call& call, const FusedProblem& problem, const Geometry& geometry,
                     const Target& target) {
  const bool is_fast = wants_fast_math(call, problem.fused);
  OwnKernel kernel = fused_stages(call, problem, geometry, target,
                                  is_fast ? "namespace scalar = netlap::fast_math;\n" : "");
  Stage& stage = kernel.stages.front();
  if (is_fast) stage.includes = {"fast_math.cuh"};
  // A kernel this small is mostly latency, and leaves room for the next one to start beside it.
  constexpr int64_t kSmallBytes = 2 << 20;
  if (stage.blocks <= target.multiprocessors && call.bytes() <= kSmallBytes) {
    stage.body.insert(0, "await_and_release();\n");
    stage.awaits_in_body = true;
  }
  return kernel;
}

struct Variant {
  const char* engine = nullptr;
  Leaning leaning;
};

/// Over eleven networks on an H200, three further variants added only 7% to what these gain.
constexpr std::array<Variant, 4> kVariants = {
    {{"generated", {}},
     {"generated-light", {.loads = 0.5, .blocks = 2, .shares_inputs = false}},
     {"generated-heavy", {.loads = 2}},
     {"generated-wide", {.width = 2}}}};

}  // namespace

void offer_fused(const Call& call, const Target& target, std::vector<OwnKernel>& kernels) {
  const auto* fused = call.op.as<Fused>();
  if (!fused) return;
  const FusedProblem problem = FusedProblem::of(call);
  std::vector<Geometry> offered;
  for (const auto& [engine, leaning] :
       std::span(kVariants).first(fused->tuned ? kVariants.size() : 1)) {
    const Geometry geometry = Geometry::choose(problem, target.multiprocessors, leaning);
    if (std::ranges::count(offered, geometry) > 0) continue;
    offered.push_back(geometry);
    kernels.push_back(kernel_for(call, problem, geometry, target));
    kernels.back().name = engine;
  }
}

}  // namespace netlap::cuda
