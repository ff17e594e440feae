#include "tests/support/devices.h"

#include "graph/compiler.h"
#include "graph/ir/leaves.h"
#include "graph/passes/decompose.h"
#include "graph/passes/expand_attention.h"
#include "graph/prepare.h"
#include "ops/cpu/evaluate.h"
#include "ops/launch/open_backend.h"
#include "runtime/base/error.h"
#include "runtime/execute/executable.h"
#include "runtime/tensor/random.h"
#include "tests/support/discrete_memory.h"
#include "tests/support/emulated_gpu.h"

namespace netlap::test {
namespace {

struct Probe {
  std::shared_ptr<Backend> backend;
  std::string failure;
};

const Probe& probe_gpu() {
  static const Probe probe = []() -> Probe {
    try {
      return {open_backend("cuda"), ""};
    } catch (const DeviceError& error) {
      return {nullptr, error.what()};
    }
  }();
  return probe;
}

cpu::Strided whole(const Tensor& tensor) { return {tensor, View::row_major(tensor.type())}; }

std::vector<Tensor> evaluate(const Node& node, const std::vector<Tensor>& inputs) {
  if (const auto* constant = node.as<Constant>()) return {constant->value};
  if (const auto* variable = node.as<Variable>()) return {variable->initial};
  std::vector<cpu::Strided> operands;
  for (const Tensor& input : inputs) operands.push_back(whole(input));
  if (!node.op.is_view()) return cpu::evaluate(node.op, operands).value();
  return {cpu::materialize({inputs[0], node.op.view(operands[0].view).value()})};
}

}  // namespace

std::shared_ptr<Backend> gpu() { return probe_gpu().backend; }

std::string why_no_gpu() { return "no GPU: " + probe_gpu().failure; }

std::vector<Tensor> random_inputs(const Graph& graph, uint64_t seed) {
  std::vector<Tensor> inputs;
  for (const TensorType& type : graph.types(graph.inputs)) {
    const uint64_t stream = 1000 * seed + inputs.size();
    inputs.push_back(is_float(type.dtype)
                         ? random_uniform(type, stream)
                         : random_uniform({DType::U8, type.shape}, stream, 0, 2).cast(type.dtype));
  }
  return inputs;
}

std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs) {
  Graph plain = graph;
  expand_attention(plain);
  decompose(plain);
  ValueMap<Tensor> values;
  for (size_t i = 0; i < inputs.size(); ++i) values[plain.inputs[i]] = inputs[i];
  for (int i = 0; i < plain.size(); ++i) {
    const Node& node = plain.nodes[i];
    if (node.as<Input>()) continue;
    const std::vector<Tensor> results = evaluate(node, values.at(node.inputs));
    for (int j = 0; j < std::ssize(results); ++j) values[{i, j}] = results[j];
  }
  std::vector<Tensor> outputs;
  for (const Output& output : plain.outputs) outputs.push_back(values.at(output.value));
  return outputs;
}

void OnEveryDevice::SetUp() {
  if (GetParam() == "gpu") {
    backend_ = gpu();
    if (!backend_) GTEST_SKIP() << why_no_gpu();
  } else if (GetParam() == "emulated_small") {
    // On so small a card even small cases give each persistent block several tiles.
    DeviceInfo card = described_gpu(90);
    card.multiprocessors = 2;
    backend_ = emulated_gpu(card);
  } else if (GetParam() == "emulated_discrete") {
    backend_ = with_discrete_memory(emulated_gpu());
  } else {
    backend_ = GetParam() == "cpu" ? open_backend("cpu") : emulated_gpu();
  }
}

Program OnEveryDevice::compile(const Graph& graph, const CompileOptions& options) const {
  CompileOptions chosen = options;
  chosen.tune &= !GetParam().starts_with("emulated");  // its times would mean nothing
  return Compiler(backend_, chosen).compile(prepare(graph, chosen));
}

std::vector<Tensor> OnEveryDevice::run(const Graph& graph, const std::vector<Tensor>& inputs,
                                       const CompileOptions& options) const {
  Residents residents(backend_->device());
  return Executable(compile(graph, options), residents).run(inputs);
}

void OnEveryDevice::expect_matches_interpreter(const Graph& graph, double tolerance,
                                               const CompileOptions& options) const {
  const std::vector<Tensor> inputs = random_inputs(graph);
  const std::vector<Tensor> expected = interpret(graph, inputs);
  const std::vector<Tensor> actual = run(graph, inputs, options);
  for (size_t i = 0; i < expected.size(); ++i) {
    ASSERT_EQ(to_string(actual[i].type()), to_string(expected[i].type()));
    EXPECT_LE(relative_error(actual[i], expected[i]), tolerance) << "output " << i << " of\n"
                                                                 << to_string(graph);
  }
}

}  // namespace netlap::test
