// A product whose tail only copies the result into its part of a Concat. The libraries can write
// there themselves, but not always at full speed, which the race against the two launches shows.
#include <algorithm>

#include "ops/cuda/libraries/library_engines.h"
#include "ops/primitives/chained.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/fused.h"
#include "ops/primitives/matmul.h"

namespace netlap::cuda {
namespace {

/// A chain's race does not end early, and the libraries list their likeliest engines first.
constexpr size_t kMostEngines = 24;

/// Where the tail puts each element of the product's result, if that is all it does.
std::optional<View> destination_of(const Chained& op) {
  const auto* tail = op.tail.op.as<Fused>();
  if (!tail || tail->steps.size() != 1 || op.tail.outputs.size() != 1 ||
      !tail->paddings[0].empty()) {
    return std::nullopt;
  }
  const View& result = op.product.outputs[0];
  const View& read = op.tail.inputs[0];
  if (!read.is_dense() || read.count() != result.count()) return std::nullopt;
  const Axes order = result.order();
  const std::optional<View> rows =
      op.tail.outputs[0].transposed(read.order()).reshaped(permuted(result.shape, order));
  return rows ? std::optional(rows->transposed(inverse(order))) : std::nullopt;
}

/// The libraries give a residual the strides of the result, and need adjacent channels.
bool suits_libraries(const Call& call) {
  if (const std::optional<ConvProblem> conv = ConvProblem::of(call)) {
    return conv->groups == 1 && !conv->epilogue.residual && conv->y.strides[1] == 1 &&
           conv->result == ConvProblem::Result::Y;
  }
  const std::optional<GemmProblem> gemm = GemmProblem::of(call);
  return gemm && !gemm->epilogue.residual && gemm->c.row_major;
}

}  // namespace

void offer_written_in_place(const Call& call, Context& context, std::vector<Engine>& engines) {
  const auto* op = call.op.as<Chained>();
  const std::optional<View> destination = op ? destination_of(*op) : std::nullopt;
  if (!destination) return;
  Call direct = op->product;
  direct.outputs[0] = *destination;
  if (!suits_libraries(direct)) return;
  std::vector<Engine> found = library_engines(direct, context);
  std::erase_if(found, [](const Engine& engine) { return engine.slow_to_build; });
  std::ranges::move(std::span(found).first(std::min(found.size(), kMostEngines)),
                    std::back_inserter(engines));
}

}  // namespace netlap::cuda
