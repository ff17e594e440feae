#include "graph/lower/lower.h"

#include <algorithm>

#include "graph/ir/leaves.h"
#include "graph/lower/merge_kernels.h"
#include "graph/lower/update_in_place.h"
#include "graph/passes/apply_precision.h"
#include "ops/primitives/movement.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// Whether a load gives the elements 0, 1, 2, ... of a constant, such as the numbers of classes.
bool counts(const Load& load, const Buffer& buffer) {
  const View& view = load.operand.view;
  if (buffer.kind != Buffer::Kind::Constant || view.dtype != DType::I32 || view.offset != 0 ||
      !load.padding.empty()) {
    return false;
  }
  int32_t next = 0;
  return std::ranges::all_of(buffer.data.values<int32_t>(), [&](int32_t x) { return x == next++; });
}

class Lowering {
 public:
  Lowering(const Graph& graph, const CompileOptions& options)
      : laid_(assign_layouts(graph, options)), options_(options), tf32_(options) {}

  Plan run() && {
    Program& program = plan_.program;
    program.buffers = laid_.buffers;
    for (const Task& task : merge_kernels(laid_, inline_pointwise(laid_))) {
      task.node ? add_node(task) : add_fused(task);
    }
    for (const Value input : laid_.graph.inputs) {
      program.inputs.push_back({laid_.graph.producer(input).as<Input>()->name, place_of(input)});
    }
    for (const auto& [name, value] : laid_.graph.outputs) {
      program.outputs.push_back({name, place_of(value)});
    }
    std::vector<Assignment> assignments;
    for (const auto& [variable, value] : laid_.graph.updates) {
      assignments.push_back(
          {place_of(variable), place_of(value), laid_.graph.producer(value).origin});
    }
    update_in_place(plan_, assignments);
    drop_unused_buffers();
    return std::move(plan_);
  }

 private:
  Operand resolved(Operand operand) const {
    for (auto nesting = laid_.nestings.find(operand.buffer); nesting != laid_.nestings.end();
         nesting = laid_.nestings.find(operand.buffer)) {
      operand.buffer = nesting->second.parent;
      operand.view.offset += nesting->second.offset;
    }
    return operand;
  }

  Operand place_of(Value value) const { return resolved(laid_.places.at(value)); }

  void add(const Op& op, Launch launch) {
    Call call{op};
    for (const Operand& input : launch.inputs) {
      call.inputs.push_back(input.view);
      call.constant.push_back(laid_.buffers[input.buffer].kind == Buffer::Kind::Constant);
    }
    for (const Operand& output : launch.outputs) call.outputs.push_back(output.view);
    const Traits traits = op.traits();
    launch.has_side_effects = traits.has_side_effects;
    if (traits.uses_tensor_cores) {
      call.allow_tensor_cores = options_.tensor_ops;
      call.allow_tf32 = call.multiplied_type() == DType::F32 && tf32_.allows(launch.info.origin);
    }
    LaunchInfo& info = launch.info;
    info.math = call.math();
    info.flops = call.flops();
    info.bytes = call.bytes();
    if (const Decision* decision = info.origin.decision()) {
      info.region_choice = decision->choice;
      if (traits.uses_tensor_cores) info.flops *= decision->useful_share;
    }
    plan_.program.launches.push_back(std::move(launch));
    plan_.calls.push_back(std::move(call));
  }

  void add_node(const Task& task) {
    const Node& node = laid_.graph.nodes[*task.node];
    Launch launch{.info = {std::string(node.op.name()), node.op.attributes(), node.origin}};
    if (node.op.traits().uses_tensor_cores) launch.info.note = node.origin.note();
    for (const Value input : node.inputs) launch.inputs.push_back(place_of(input));
    for (const Value result : laid_.graph.results(*task.node)) {
      launch.outputs.push_back(place_of(result));
    }
    add(node.op, std::move(launch));
  }

  /// Empty unless the kernel does no more than change the type of an input or output.
  std::string port_conversion(const Task& task) const {
    const Expression& expression = task.expression;
    if (expression.computes() || expression.loads.empty()) return "";
    const Operand& from = expression.loads.front().operand;
    const Operand& to = task.stores.front().operand;
    const bool is_input = laid_.buffers[from.buffer].kind == Buffer::Kind::Input;
    const bool is_output = laid_.buffers[to.buffer].kind == Buffer::Kind::Output;
    if (from.view.dtype == to.view.dtype || (!is_input && !is_output)) return "";
    return fmt::format("converts the model's {} from {} to {}", is_input ? "input" : "output",
                       name_of(from.view.dtype), name_of(to.view.dtype));
  }

  void add_fused(const Task& task) {
    Fused fused{task.shape, task.axes, task.expression.steps};
    Launch launch{.info = {.op = "Copy", .origin = task.origin}};
    for (const Load& load : task.expression.loads) {
      launch.inputs.push_back(resolved(load.operand));
      fused.paddings.push_back(load.padding);
    }
    // A reduction would load them in each of its passes.
    for (Step& step : fused.steps) {
      if (step.kind != Step::Kind::Load || task.axes.empty()) continue;
      const Load& load = task.expression.loads[step.operand];
      step.counts = counts(load, laid_.buffers[load.operand.buffer]);
    }
    for (const Store& store : task.stores) {
      launch.outputs.push_back(resolved(store.operand));
      fused.results.push_back(store.step);
      if (const auto* copy = laid_.graph.producer(store.root).as<Copy>()) {
        launch.info.note = copy->reason;
      }
    }
    launch.info.detail = fused.summary();
    if (task.expression.computes() || launch.info.note.empty()) {
      launch.info.op = task.axes.empty() ? "Pointwise" : "Reduce";
      launch.info.note.clear();  // a copy that rides on other work costs nothing
    }
    if (const std::string conversion = port_conversion(task); !conversion.empty()) {
      launch.info.note += (launch.info.note.empty() ? "" : "; ") + conversion;
    }
    add(fused, std::move(launch));
  }

  void drop_unused_buffers() {
    Program& program = plan_.program;
    std::vector<Buffer> kept;
    std::vector<int> numbers(program.buffers.size(), -1);
    const auto keep = [&](Operand& operand) {
      int& number = numbers[operand.buffer];
      if (number < 0) {
        number = static_cast<int>(kept.size());
        kept.push_back(std::move(program.buffers[operand.buffer]));
      }
      operand.buffer = number;
    };
    for (Port& port : program.inputs) keep(port.operand);
    for (Launch& launch : program.launches) {
      std::ranges::for_each(launch.inputs, keep);
      std::ranges::for_each(launch.outputs, keep);
    }
    for (Port& port : program.outputs) keep(port.operand);
    program.buffers = std::move(kept);
  }

  LaidOut laid_;
  const CompileOptions& options_;
  Tf32Policy tf32_;
  Plan plan_;
};

}  // namespace

void Plan::erase(const std::vector<bool>& marked) {
  size_t kept = 0;
  for (size_t i = 0; i < marked.size(); ++i) {
    if (marked[i]) continue;
    std::swap(program.launches[kept], program.launches[i]);
    std::swap(calls[kept++], calls[i]);
  }
  program.launches.resize(kept);
  calls.erase(calls.begin() + static_cast<int64_t>(kept), calls.end());
}

bool uses(const std::vector<Operand>& operands, int buffer) {
  return std::ranges::find(operands, buffer, &Operand::buffer) != operands.end();
}

bool fills(const Operand& operand, const Buffer& buffer) {
  return buffer.kind == Buffer::Kind::Temporary && operand.view.is_dense() &&
         operand.view.type().bytes() == buffer.bytes;
}

Plan lower(const Graph& graph, const CompileOptions& options) {
  return Lowering(graph, options).run();
}

}  // namespace netlap
