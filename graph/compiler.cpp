#include "graph/compiler.h"

#include <algorithm>

#include "graph/lower/absorb_reorderings.h"
#include "graph/lower/join_column_sums.h"
#include "graph/lower/lower.h"
#include "graph/lower/pack_signs.h"
#include "graph/passes/align_channels.h"
#include "graph/passes/decompose.h"
#include "graph/passes/expand_attention.h"
#include "graph/passes/expand_quantized.h"
#include "graph/passes/gather_rows.h"
#include "graph/passes/join_pads.h"
#include "graph/passes/reorder_pools.h"
#include "graph/passes/share_concats.h"
#include "graph/passes/swap_product_operands.h"
#include "graph/passes/work_before_repeats.h"
#include "graph/passes/work_on_parts.h"
#include "graph/prepare.h"
#include "graph/tune/chain_launches.h"
#include "graph/tune/choose_candidates.h"
#include "graph/tune/choose_engines.h"
#include "runtime/base/notice.h"
#include "runtime/execute/plan_memory.h"

namespace netlap {
namespace {

/// Spells out the ops that the backend has no kernel for, and spares a GPU passes over memory.
void simplify_for_kernels(Graph& graph, const Selection& selection) {
  const auto has_engine = [&](const Call& call) {
    return !std::ranges::all_of(selection.engines(call), &Engine::plain);
  };
  expand_attention(graph, has_engine);
  expand_quantized(graph, {has_engine, selection.backend().target().is_gpu,
                           storage_of(selection.options().precision)});
  join_pads(graph);
  decompose(graph);
  swap_product_operands(graph);
  if (selection.backend().target().is_gpu) {
    align_channels(graph);
    share_concats(graph);
    work_on_parts(graph);
    work_before_repeats(graph);
    gather_rows(graph);
    reorder_pools(graph);
  }
  verify(graph);
}

Plan plan_for(const Graph& graph, const Selection& selection) {
  Plan plan = lower(graph, selection.options());
  if (selection.backend().target().is_gpu) {
    join_column_sums(plan);
    pack_signs(plan);
  }
  return plan;
}

}  // namespace

struct Compiler::State {
  Selection selection;
};

Compiler::Compiler(std::shared_ptr<Backend> backend, CompileOptions options)
    : state_(new State{{std::move(backend), std::move(options)}}) {}
Compiler::Compiler(Compiler&&) noexcept = default;
Compiler& Compiler::operator=(Compiler&&) noexcept = default;
Compiler::~Compiler() = default;

Program Compiler::compile(Graph graph) { return compile(std::move(graph), false); }

Program Compiler::compile_for_quick_loading(Graph graph) { return compile(std::move(graph), true); }

Program Compiler::compile(Graph graph, bool loads_quickly) {
  Selection& selection = state_->selection;
  selection.begin_program(loads_quickly);
  const std::unique_ptr<Selection, void (*)(Selection*)> end_on_exit(
      &selection, [](Selection* ended) {
        ended->backend().anticipate({});
        ended->tuner().release_scratch();
      });
  simplify_for_kernels(graph, state_->selection);
  choose_candidates(graph, selection);
  Plan plan = plan_for(graph, selection);
  chain_launches(plan, selection);
  // Only now, since no product could take a kernel with split axes as its tail.
  if (selection.backend().target().is_gpu) absorb_reorderings(plan);
  Program program = choose_engines(std::move(plan), selection, PlanFor::Run);
  progress("");
  if (selection.measures() && !selection.tuner().has_budget()) {
    notice(
        "the tuning budget ran out, so some ops have their library's first choice; the next run "
        "goes on from here");
  }
  selection.expect_requests_met();
  return program;
}

Program Compiler::outline(Graph graph) const {
  simplify_for_kernels(graph, state_->selection);
  Plan plan = plan_for(graph, state_->selection);
  if (backend().target().is_gpu) absorb_reorderings(plan);
  Program program = std::move(plan.program);
  plan_memory(program, state_->selection.concurrency());
  return program;
}

Backend& Compiler::backend() const { return state_->selection.backend(); }

const CompileOptions& Compiler::options() const { return state_->selection.options(); }

double Compiler::tuning_seconds() const { return state_->selection.tuner().seconds(); }

}  // namespace netlap
