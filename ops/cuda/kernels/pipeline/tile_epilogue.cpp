#include "ops/cuda/kernels/pipeline/tile_epilogue.h"

#include <algorithm>

#include "ops/cuda/codegen/chained_tail.h"
#include "runtime/base/text.h"

namespace netlap::cuda {
namespace {

constexpr int64_t kVectorElements = 8;

/// Adds an input that lies as the product's result does, and gives its number.
int add_input_like_result(FusedProblem& tail, FusedProblem::Operand input) {
  const size_t number = tail.inputs++;
  const auto insert = [&](auto& list, auto entry) {
    list.insert(list.begin() + static_cast<int64_t>(number), std::move(entry));
  };
  insert(tail.operands, std::move(input));
  for (Loop& loop : tail.loops) {
    insert(loop.strides, loop.strides[*tail.tiled_operand]);
    insert(loop.paddings, std::nullopt);
  }
  for (size_t& packed : tail.fused.packed) packed += packed >= number ? 1 : 0;
  return static_cast<int>(number);
}

/// Puts the steps of a residual and an activation in the place of the load of the result.
void prepend(const Epilogue& epilogue, const Call& product, FusedProblem& tail) {
  std::vector<Step> steps;
  const auto add = [&](const Step& step) {
    steps.push_back(step);
    return static_cast<int>(steps.size()) - 1;
  };
  const auto apply = [&](Fn fn, int x, int y = -1) {
    return add({.kind = Step::Kind::Apply, .dtype = steps[x].dtype, .fn = fn, .args = {x, y, -1}});
  };
  std::vector<int> numbers;
  for (const Step& original : tail.fused.steps) {
    Step step = original.renumbered(numbers);
    int& value = numbers.emplace_back(add(step));
    if (step.kind != Step::Kind::Load || tail.tiled_operand != step.operand) continue;
    if (epilogue.residual) {
      const size_t input = epilogue.residual_input();
      step.operand = add_input_like_result(
          tail, {fmt::format("in{}", input), step.dtype, product.inputs[input].alignment()});
      value = apply(Fn::Add, value, add(step));
    }
    if (epilogue.activation) value = apply(*epilogue.activation, value);
    value = apply(Fn::Cast, value);  // the tail sees what would have been stored
  }
  for (int& result : tail.fused.results) result = numbers[result];
  tail.fused.steps = std::move(steps);
}

}  // namespace

std::optional<TileEpilogue> TileEpilogue::of(const Chained& op, const GemmProblem& gemm) {
  const Matrices& result = gemm.c;
  const Epilogue& own = gemm.epilogue;
  std::optional<FusedProblem> tail = chained_tail(op, result.columns);
  if (!tail || result.columns % kVectorElements != 0) return std::nullopt;
  const Call& product = op.product;
  if (own.residual && product.inputs[own.residual_input()].strides != product.outputs[0].strides) {
    return std::nullopt;
  }
  if (own.residual || own.activation) prepend(own, product, *tail);
  for (const Loop& loop : tail->loops) {
    const bool is_over_rows = &loop != &tail->loops.back();
    if (loop.reduced != (tail->reduces() && is_over_rows)) return std::nullopt;
  }
  return TileEpilogue{std::move(*tail), result.rows, result.columns};
}

Geometry TileEpilogue::geometry(int64_t tile_columns, int64_t threads) const {
  Geometry g{.is_fixed = std::vector<bool>(tail.loops.size()),
             .width = kVectorElements,
             .fixed_count = columns / kVectorElements,
             .walk_count = rows,
             .fixed_threads = tile_columns / kVectorElements};
  g.is_fixed.back() = true;
  g.team = threads / g.fixed_threads;
  g.trips = kTileRows / g.team;
  return g;
}

int64_t TileEpilogue::prefetch_registers(const Geometry& geometry) const {
  const int64_t from_tile = geometry.width * size_of(tail.operands[*tail.tiled_operand].dtype);
  return geometry.batch * (geometry.bytes_a_trip(tail) - from_tile) / 4;
}

int64_t TileEpilogue::column_registers(const Geometry& geometry) const {
  const auto is_per_column = [&](const Step& step) {
    return step.kind == Step::Kind::Reduce ||
           (step.kind == Step::Kind::Load && !geometry.walks(tail, step.operand));
  };
  return geometry.width * std::ranges::count_if(tail.fused.steps, is_per_column);
}

}  // namespace netlap::cuda
