#include "models/plans/inference_plan.h"

#include <cstring>
#include <exception>
#include <utility>

#include "graph/prepare.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

Memory memory_at(const Executable& executable, const Operand& operand) {
  return {executable.arena().memory, executable.address(operand)};
}

}  // namespace

InferencePlan::InferencePlan(onnx::PaddedTrace traced, Segment segment, const Network& network,
                             Interface interface, Compiler& compiler, HeldInputs& state,
                             Program& program)
    : segment_(std::move(segment)),
      interface_(std::move(interface)),
      extents_(std::move(traced.extents)),
      example_(std::move(traced.symbols)),
      assumed_(std::move(traced.trace.assumed)),
      guarded_(traced.trace.guarded) {
  const bool measures = !extents_.measured.empty();
  const bool is_front = segment_.kind == Segment::Kind::Front;
  if (!is_front) select_outputs(traced.trace.graph, network);
  Graph graph = prepare(std::move(traced.trace.graph), compiler.options());
  // A run whose guard fails must leave the state as it was.
  const auto written = guarded_ || measures ? decltype(interface_.carried)() : interface_.carried;
  state_ =
      bind_state(graph, interface_.held, written, storage_of(compiler.options().precision), state);
  for (const auto& [input, slot] : state_.written) results_.at(written.at(input)).slot = slot;
  measured_port_ = graph.outputs.size() - (guarded_ ? 1 : 0) - (measures ? 1 : 0);
  for (size_t port = 0; port < measured_port_ && !is_front; ++port) {
    results_.at(graph.outputs[port].name).port = port;
  }
  program = example_.empty() ? compiler.compile(std::move(graph))
                             : compiler.compile_for_quick_loading(std::move(graph));
  use_slot_memory(program);
  draws_ = std::ranges::count(program.buffers, kRandomState, &Buffer::name) > 0;
}

void InferencePlan::select_outputs(Graph& graph, const Network& network) {
  const std::vector<Output> all = std::exchange(graph.outputs, {});
  const auto select = [&](const std::string& name) {
    const size_t index =
        std::ranges::find(network.outputs(), name, &Signature::name) - network.outputs().begin();
    results_[name] = {index, graph.type(all[index].value).dtype};
    graph.outputs.push_back(all[index]);
  };
  for (const std::string& name : interface_.outputs) select(name);
  for (const auto& [input, output] : interface_.carried) {
    if (!results_.contains(output)) select(output);
  }
  graph.outputs.insert(graph.outputs.end(), all.begin() + std::ssize(network.outputs()), all.end());
  remove_dead_code(graph);
}

bool InferencePlan::may_fit(const Request& request, const onnx::Measurements& known) const {
  const bool is_whole = segment_.kind == Segment::Kind::Whole;
  if (guarded_ || (is_whole && !extents_.measured.empty())) return false;
  return extents_.match(request.inputs, known).has_value();
}

std::optional<Shape> InferencePlan::match(const Request& request, const onnx::Measurements& known,
                                          ModelMemory& memory) const {
  std::optional<Shape> symbols = extents_.match(request.inputs, known);
  const auto has_value = [&](const auto& entry) {
    const auto& [name, value] = entry;
    return std::memcmp(memory.on_host(request, name).data(), value.data(), value.bytes()) == 0;
  };
  if (!symbols || request.interface != interface_ || !std::ranges::all_of(assumed_, has_value)) {
    return std::nullopt;
  }
  symbols->insert(symbols->end(), example_.begin() + std::ssize(*symbols), example_.end());
  return symbols;
}

void InferencePlan::upload(const Port& port, const Request& request, const Shape& symbols,
                           ModelMemory& memory) const {
  Device& device = executable->device();
  const Memory address = memory_at(*executable, port.operand);
  const auto given = request.inputs.find(port.name);
  if (given == request.inputs.end()) {
    const Shape sizes = onnx::evaluate(extents_.device_sizes, symbols);
    device.copy(address.get(), sizes.data(), std::ssize(sizes) * size_of(DType::I64));
    return;
  }
  const Stored to{given->second.type(), port.operand.view.type(), address};
  // Any padding gives the same results, but subnormal numbers would slow a CPU down.
  if (to.type != to.storage && device.info().kind == DeviceKind::Cpu) {
    device.fill(address.get(), 0, to.storage.bytes());
  }
  memory.copier.copy(Stored::dense(given->second), to);
}

bool InferencePlan::hand_on(const Port& port, std::byte* address) const {
  const std::vector<Port>& outputs = executable->program().outputs;
  const auto found = std::ranges::find(outputs, port.name, &Port::name);
  if (found == outputs.end()) return false;
  executable->device().copy(address, executable->address(found->operand),
                            port.operand.view.type().bytes());
  return true;
}

bool InferencePlan::run(const Request& request, Shape& symbols, onnx::Measurements& known,
                        ModelMemory& memory, bool has_traced, const InferencePlan* front) const {
  for (const auto& [input, slot] : state_.read) memory.held.place(input, *slot);
  for (const Port& port : executable->program().inputs) {
    const bool is_handed_on = segment_.kind == Segment::Kind::Back &&
                              front->hand_on(port, executable->address(port.operand));
    if (!is_handed_on) upload(port, request, symbols, memory);
  }
  // Set from the host, so that plans which are tried in turn all see the same draws.
  if (draws_) memory.residents.write(kRandomState, Tensor::of<int64_t>({}, {request.random_state}));
  // A bad index on the wrong branch is not the user's fault.
  std::exception_ptr fault;
  try {
    executable->start();
    executable->finish();
  } catch (const InputError&) {
    fault = std::current_exception();
  }
  const size_t last = executable->program().outputs.size() - 1;
  if (guarded_ && !has_traced && (fault || !executable->output(last).values<bool>()[0]))
    return false;
  if (!extents_.measured.empty()) {
    const Tensor measured = executable->output(measured_port_);
    std::ranges::copy(measured.values<int64_t>(), &symbols[extents_.input_symbols]);
    if (!extents_.verify(symbols, known)) return false;
  }
  if (fault) std::rethrow_exception(fault);
  return true;
}

void InferencePlan::advance(const Shape& symbols, ModelMemory& memory) const {
  for (const auto& [input, name] : interface_.carried) {
    const Stored value = output(name, symbols);
    if (const auto slot = state_.written.find(input); slot != state_.written.end()) {
      memory.held.hold(input, value.type, slot->second);
    } else {
      memory.held.hold(input, memory.copier.duplicate(value));
    }
  }
}

Stored InferencePlan::output(const std::string& name, const Shape& symbols) const {
  const auto found = results_.find(name);
  if (found == results_.end()) fail("the step was not asked for an output \"{}\"", name);
  const Result& result = found->second;
  const TensorType type{result.dtype, onnx::evaluate(extents_.outputs[result.index], symbols)};
  if (result.slot) return {type, result.slot->storage, result.slot->memory};
  const Operand& operand = executable->program().outputs[result.port].operand;
  return {type, operand.view.type(), memory_at(*executable, operand)};
}

}  // namespace netlap
