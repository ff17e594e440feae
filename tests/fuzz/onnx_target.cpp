#include "graph/compiler.h"
#include "graph/prepare.h"
#include "models/network.h"
#include "ops/launch/open_backend.h"
#include "runtime/execute/executable.h"
#include "tests/fuzz/targets.h"

namespace netlap::fuzz {
namespace {

/// A valid model may take any time to run, so only small ones are.
bool is_quick(const Program& program) {
  double work = 0;
  for (const Launch& launch : program.launches) {
    work += launch.info.flops;
    for (const Operand& input : launch.inputs) work += static_cast<double>(input.view.count());
    for (const Operand& output : launch.outputs) work += static_cast<double>(output.view.count());
  }
  return work < 1e5;
}

}  // namespace

void onnx_model(std::string_view bytes) {
  const Network network = Network::parse(bytes, "fuzzed");
  NamedTensors inputs;
  std::vector<Tensor> in_order;
  for (const Signature& input : network.inputs()) {
    TensorType type{input.dtype};
    for (const Dimension& dimension : input.shape.value_or(std::vector<Dimension>())) {
      type.shape.push_back(dimension.size.value_or(2));
    }
    if (type.count() > 1 << 14) return;
    inputs[input.name] = in_order.emplace_back(Tensor::full(type, 1));
  }
  const bool training = bytes.size() % 4 == 0;
  const CompileOptions options{
      .precision = bytes.size() % 4 == 1 ? Precision::Fp16 : Precision::Own, .tune = false};
  Graph graph = network.trace(inputs, {.training = training}).graph;
  verify(graph);
  static const std::shared_ptr<Backend> backend = open_backend("cpu");
  Program program = Compiler(backend, options).compile(prepare(std::move(graph), options));
  if (!is_quick(program)) return;
  Residents residents(backend->device());
  Executable(std::move(program), residents).run(in_order);
}

}  // namespace netlap::fuzz
