#include "ops/cuda/kernels/pipeline/tile_epilogue.h"

#include <algorithm>

#include "ops/cuda/codegen/chained_tail.h"
#include "runtime/base/text.h"

namespace netlap::cuda {
namespace {

constexpr int64_t kVectorElements = 8;

/// Adds one of the product's inputs, and gives its number. It lies as the result does, or else has
/// one element for each column.
int add_input(FusedProblem& tail, const Call& product, size_t input, bool by_column) {
  const size_t number = tail.inputs++;
  const auto insert = [&](auto& list, auto entry) {
    list.insert(list.begin() + static_cast<int64_t>(number), std::move(entry));
  };
  const View& view = product.inputs[input];
  insert(tail.operands,
         FusedProblem::Operand{fmt::format("in{}", input), view.dtype, view.alignment()});
  for (Loop& loop : tail.loops) {
    const bool repeats = by_column && &loop != &tail.loops.back();
    insert(loop.strides, repeats ? 0 : loop.strides[*tail.tiled_operand]);
    insert(loop.paddings, std::nullopt);
  }
  for (size_t& packed : tail.fused.packed) packed += packed >= number ? 1 : 0;
  return static_cast<int>(number);
}

/// Puts the steps of the product's own epilogue in the place of the load of its result.
void prepend(const Product& own, const Call& product, FusedProblem& tail) {
  const Epilogue& epilogue = own.epilogue;
  std::vector<Step> steps;
  const auto add = [&](const Step& step) {
    steps.push_back(step);
    return static_cast<int>(steps.size()) - 1;
  };
  const auto apply = [&](DType dtype, Fn fn, int x, int y = -1) {
    return add({.kind = Step::Kind::Apply, .dtype = dtype, .fn = fn, .args = {x, y, -1}});
  };
  const auto load = [&](size_t input, bool by_column) {
    return add({.dtype = product.inputs[input].dtype,
                .operand = add_input(tail, product, input, by_column)});
  };
  const DType result = own.types.result;
  const DType working = epilogue.scaled_to ? DType::F32 : result;
  std::vector<int> numbers;
  for (const Step& original : tail.fused.steps) {
    const Step step = original.renumbered(numbers);
    int& value = numbers.emplace_back(add(step));
    if (step.kind != Step::Kind::Load || tail.tiled_operand != step.operand) continue;
    if (epilogue.scaled_to) {
      steps[value].dtype = own.types.accumulator;
      value = apply(working, Fn::Cast, value);
      value = apply(working, Fn::Mul, value, load(epilogue.scale_input(), true));
      if (epilogue.bias) value = apply(working, Fn::Add, value, load(Epilogue::bias_input(), true));
    }
    if (epilogue.residual) {
      value = apply(working, Fn::Add, value, load(epilogue.residual_input(), false));
    }
    if (epilogue.activation) value = apply(working, *epilogue.activation, value);
    // The tail sees what would have been stored. After an 8-bit product, a rounding to 16 bits
    // would take as long as the rest of the epilogue, and is left out.
    if (!epilogue.scaled_to || size_of(result) == 1) {
      value = apply(result, is_float(result) ? Fn::Cast : Fn::Saturate, value);
    }
  }
  for (int& step : tail.fused.results) step = numbers[step];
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
  if (own.residual || own.activation || own.scaled_to) prepend(gemm, product, *tail);
  for (const Loop& loop : tail->loops) {
    const bool is_over_rows = &loop != &tail->loops.back();
    if (loop.reduced != (tail->reduces() && is_over_rows)) return std::nullopt;
  }
  return TileEpilogue{std::move(*tail), result.rows, result.columns};
}

DType TileEpilogue::take_from_registers(const GemmProblem& gemm) {
  const DType dtype =
      gemm.epilogue.residual || gemm.epilogue.activation ? DType::F32 : gemm.types.result;
  tail.take_tiles_from_registers(dtype);
  return dtype;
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
