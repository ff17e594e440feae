#include "graph/lower/join_column_sums.h"

#include <algorithm>

#include "graph/lower/fused_launch.h"
#include "ops/launch/loop_nest.h"

namespace netlap {
namespace {

/// The columns' sums are split among all blocks, which pays only if each block has many rows.
constexpr int64_t kFewestRows = 2048;
/// A row must fit the threads of one block, at four elements each.
constexpr int64_t kMostColumns = 2048;
/// Each takes a register for every column of a thread.
constexpr int64_t kMostColumnSums = 4;
/// How many launches ahead the sums are looked for. A layer has fewer than this.
constexpr size_t kFurthest = 32;

bool is_reduction(const Step& step) { return step.kind == Step::Kind::Reduce; }

/// A kernel of row sums, restated as one that walks down the columns. It has no Reduce step yet.
std::optional<FusedLaunch> down_the_columns(const Call& call, const Launch& launch) {
  const auto* fused = call.op.as<Fused>();
  if (!fused || fused->axes.size() != 1) return std::nullopt;
  const int64_t columns = fused->shape[fused->axes[0]];
  if (columns % 8 != 0 || columns > kMostColumns || !loop_nest(call).back().reduced ||
      element_count(fused->shape) / columns < kFewestRows) {
    return std::nullopt;
  }
  FusedLaunch rows{*fused, launch};
  for (Step& step : rows.fused.steps) {
    if (!is_reduction(step)) continue;
    if (step.fn != Fn::Add || step.dtype != DType::F32) return std::nullopt;
    step.kind = Step::Kind::RowSum;
  }
  rows.fused.axes = all_axes(std::ssize(fused->shape));
  std::erase_if(rows.fused.axes,
                [&](int64_t axis) { return axis == fused->axes[0] || fused->shape[axis] == 1; });
  for (Operand& output : rows.launch.outputs) output.view = output.view.broadcast(fused->shape);
  return rows;
}

/// Nothing unless the second kernel only sums columns, and loads something large that the first
/// loads or stores.
std::optional<FusedLaunch> joined(FusedLaunch both, const Fused& sums, const Launch& launch) {
  const auto is_full_size = [&](const Operand& x) { return x.view.shape == sums.shape; };
  if (sums.shape != both.fused.shape || sums.axes != both.fused.axes ||
      launch.info.origin.phase() != both.launch.info.origin.phase() ||
      std::ranges::any_of(launch.outputs, is_full_size) ||
      std::ranges::max(sums.passes_before()) > 1) {
    return std::nullopt;
  }
  std::vector<Step>& steps = both.fused.steps;
  std::vector<Operand>& inputs = both.launch.inputs;
  const std::vector<Operand>& outputs = both.launch.outputs;
  std::vector<int> numbers;
  bool shares = false;
  for (const Step& original : sums.steps) {
    Step step = original.renumbered(numbers);
    if (step.kind == Step::Kind::Load) {
      const Operand& source = launch.inputs[step.operand];
      const std::vector<Padding>& padding = sums.paddings[step.operand];
      const bool is_large = source.view.distinct_bytes() == source.view.type().bytes();
      if (uses(outputs, source.buffer)) {
        const auto stored = std::ranges::find(outputs, source);
        if (stored == outputs.end() || !padding.empty() || !is_full_size(*stored)) return {};
        numbers.push_back(both.fused.results[stored - outputs.begin()]);
        shares |= is_large;
        continue;
      }
      step.operand = static_cast<int>(std::ranges::find(inputs, source) - inputs.begin());
      if (step.operand < std::ssize(inputs) && both.fused.paddings[step.operand] == padding) {
        shares |= is_large;
      } else {
        step.operand = static_cast<int>(inputs.size());
        inputs.push_back(source);
        both.fused.paddings.push_back(padding);
      }
    }
    numbers.push_back(static_cast<int>(std::ranges::find(steps, step) - steps.begin()));
    if (numbers.back() == std::ssize(steps)) steps.push_back(step);
  }
  for (const int result : sums.results) both.fused.results.push_back(numbers[result]);
  std::ranges::copy(launch.outputs, std::back_inserter(both.launch.outputs));
  const auto is_kept = [](const Loop& loop) { return !loop.reduced; };
  const std::vector<Loop> loops = loop_nest(both.call());
  if (!shares || std::ranges::count_if(steps, is_reduction) > kMostColumnSums ||
      !is_kept(loops.back())) {
    return std::nullopt;
  }
  Origin& origin = both.launch.info.origin;
  origin = origin.merged(launch.info.origin).in_phase(origin.phase());
  return both;
}

/// Whether the last of these launches could run before the others.
bool can_move_up(std::span<const Launch> launches, const std::vector<Buffer>& buffers) {
  const Launch& last = launches.back();
  const auto is_variable = [&](const Operand& output) {
    return buffers[output.buffer].kind == Buffer::Kind::Variable;
  };
  const auto is_in_the_way = [&](const Launch& other) {
    const auto is_written = [&](const Operand& x) { return uses(other.outputs, x.buffer); };
    const auto is_read = [&](const Operand& x) { return uses(other.inputs, x.buffer); };
    return std::ranges::any_of(last.inputs, is_written) ||
           std::ranges::any_of(last.outputs, is_read);
  };
  return std::ranges::none_of(last.outputs, is_variable) &&
         std::ranges::none_of(launches.first(launches.size() - 1), is_in_the_way);
}

/// A kernel may have stored a value only for the sums that have now joined it.
void drop_unread_outputs(Plan& plan) {
  const std::vector<Buffer>& buffers = plan.program.buffers;
  std::vector<bool> is_read(buffers.size());
  for (const Launch& launch : plan.program.launches) {
    for (const Operand& input : launch.inputs) is_read[input.buffer] = true;
  }
  for (size_t number = 0; number < plan.calls.size(); ++number) {
    const auto* fused = plan.calls[number].op.as<Fused>();
    if (!fused || !fused->has_row_sums()) continue;
    FusedLaunch kernel{*fused, plan.program.launches[number]};
    std::vector<Operand>& outputs = kernel.launch.outputs;
    for (int64_t i = std::ssize(outputs) - 1; i >= 0; --i) {
      const int buffer = outputs[i].buffer;
      if (is_read[buffer] || buffers[buffer].kind != Buffer::Kind::Temporary) continue;
      outputs.erase(outputs.begin() + i);
      kernel.fused.results.erase(kernel.fused.results.begin() + i);
    }
    // The first output decides the order of the loops, and the rows must stay innermost.
    if (!loop_nest(kernel.call()).back().reduced) kernel.put_in(plan, number);
  }
}

}  // namespace

void join_column_sums(Plan& plan) {
  std::vector<Launch>& launches = plan.program.launches;
  std::vector<bool> is_absorbed(launches.size());
  for (size_t i = 0; i < launches.size(); ++i) {
    if (is_absorbed[i]) continue;
    std::optional<FusedLaunch> rows = down_the_columns(plan.calls[i], launches[i]);
    for (size_t j = i + 1; rows && j < std::min(launches.size(), i + kFurthest); ++j) {
      const auto* sums = plan.calls[j].op.as<Fused>();
      if (!sums || is_absorbed[j]) continue;
      const std::optional<FusedLaunch> both = joined(*rows, *sums, launches[j]);
      if (!both || !can_move_up(std::span(launches).subspan(i + 1, j - i), plan.program.buffers)) {
        continue;
      }
      rows = both;
      is_absorbed[j] = true;
      both->put_in(plan, i);
    }
  }
  plan.erase(is_absorbed);
  drop_unread_outputs(plan);
}

}  // namespace netlap
