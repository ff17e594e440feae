#include "ops/cuda/codegen/fused_stages.h"

#include <algorithm>
#include <utility>

#include "ops/cuda/codegen/fused_writer.h"

namespace netlap::cuda {
namespace {

/// What is left once blocks have each reduced a part: fold their results, and go on from there.
/// That is little data with long formulas, which vectors would only repeat in each thread.
FusedProblem finish_of(const FusedProblem& whole, const Geometry& geometry) {
  FusedProblem rest{.may_split = false, .takes_vectors = false};
  std::vector<int> old_operands;  // -1 for the partial results
  std::vector<int> numbers;
  std::vector<int> roots;
  for (size_t i = whole.inputs; i < whole.operands.size(); ++i) {
    if (whole.operands[i].is_reduced) roots.push_back(whole.fused.results[i - whole.inputs]);
  }
  const std::vector<bool> needed = whole.fused.needed_for(roots);
  std::vector<Step>& steps = rest.fused.steps;
  for (int s = 0; s < std::ssize(needed); ++s) {
    Step step = whole.fused.steps[s].renumbered(numbers);
    const int operand = static_cast<int>(rest.operands.size());
    if (needed[s] && step.kind == Step::Kind::Load) {
      rest.operands.push_back(whole.operands[step.operand]);
      old_operands.push_back(std::exchange(step.operand, operand));
    } else if (needed[s] && step.kind == Step::Kind::Reduce) {
      const DType dtype = widened(step.dtype);
      rest.operands.push_back({fmt::format("(const {}*)(workspace + {})", name_of(dtype),
                                           partials_offset(whole, geometry, s)),
                               dtype, kBufferAlignment});
      old_operands.push_back(-1);
      step.args[0] = static_cast<int>(steps.size());
      steps.push_back({.dtype = dtype, .operand = operand});
    }
    numbers.push_back(static_cast<int>(steps.size()));
    if (needed[s]) steps.push_back(step);
  }
  rest.inputs = rest.operands.size();
  for (size_t i = whole.inputs; i < whole.operands.size(); ++i) {
    if (!whole.operands[i].is_reduced) continue;
    rest.operands.push_back(whole.operands[i]);
    old_operands.push_back(static_cast<int>(i));
    rest.fused.results.push_back(numbers[whole.fused.results[i - whole.inputs]]);
  }

  int64_t stride = 1;
  const auto add_outside = [&](int64_t size, const Loop* kept) {
    Loop loop{size, kept == nullptr};
    for (const int old : old_operands) {
      loop.strides.push_back(old < 0 ? stride : (kept ? kept->strides[old] : 0));
      loop.paddings.push_back(old >= 0 && kept ? kept->paddings[old] : std::nullopt);
    }
    rest.loops.insert(rest.loops.begin(), std::move(loop));
    stride *= size;
  };
  for (auto loop = whole.loops.rbegin(); loop != whole.loops.rend(); ++loop) {
    if (!loop->reduced) add_outside(loop->size, &*loop);
  }
  add_outside(geometry.splits, nullptr);
  return rest;
}

Stage stage_of(std::string name, const Call& call, const FusedProblem& problem, const Geometry& g) {
  Code code;
  code.declare_index_types(call, g.fixed_count * g.walk_count * g.width);
  write_fused(code, problem, g);
  const int threads = static_cast<int>(g.fixed_threads * g.team);
  return {.name = std::move(name),
          .body = code.text(),
          .blocks = g.fixed_blocks() * g.splits,
          .threads = threads,
          .blocks_per_multiprocessor = threads > 256 && problem.tiled_operand
                                           ? 1
                                           : static_cast<int>(g.blocks_per_multiprocessor)};
}

}  // namespace

OwnKernel fused_stages(const Call& call, const FusedProblem& problem, const Geometry& geometry,
                       const Target& target, const std::string& opening) {
  const std::string summary = problem.fused.summary();
  std::string name = "netlap_" + (summary.empty() ? "copy" : summary.substr(0, 48));
  std::ranges::replace(name, ' ', '_');
  OwnKernel kernel{"generated", {stage_of(name, call, problem, geometry)}};
  kernel.stages[0].body.insert(0, opening);
  if (problem.reduces() && geometry.splits > 1) {
    const FusedProblem rest = finish_of(problem, geometry);
    kernel.stages.push_back(stage_of("netlap_finish_reduction", call, rest,
                                     Geometry::choose(rest, target.multiprocessors)));
    kernel.workspace_bytes =
        partials_offset(problem, geometry, static_cast<int>(problem.fused.steps.size()));
  }
  return kernel;
}

void name_after_product(Stage& stage, std::string_view product, bool has_tail) {
  const std::string tail = has_tail ? stage.name.substr(stage.name.find('_')) : "";
  stage.name = fmt::format("netlap_{}{}", product, tail);
}

}  // namespace netlap::cuda
