#include <gmock/gmock.h>

#include "graph/ir/leaves.h"
#include "graph/lower/lower.h"
#include "graph/passes/decompose.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "tests/support/cases.h"
#include "tests/support/emulated_gpu.h"

namespace netlap::cuda {
namespace {

/// The names and sources of all our kernels for the graph.
std::vector<std::string> kernel_texts(Graph graph) {
  decompose(graph);
  std::vector<std::string> texts;
  for (const Call& call : lower(graph, {}).calls) {
    for (const OwnKernel& kernel : own_kernels(call, test::h100())) {
      for (const Stage& stage : kernel.stages) texts.push_back(definition_of(stage, call));
    }
  }
  return texts;
}

TEST(KernelText, DoesNotDependOnTheNamesInAModel) {
  const std::string name = "*/ \"); asm(\"trap;\"); /*\n#error ";
  for (const test::Case& one : test::kernel_cases()) {
    Graph renamed = one.graph;
    for (Node& node : renamed.nodes) {
      node.origin = Origin({name, name, name});
      if (const auto* input = node.as<Input>()) node.op = Input{name + input->name, input->type};
    }
    for (Output& output : renamed.outputs) output.name = name + output.name;
    const std::vector<std::string> texts = kernel_texts(renamed);
    EXPECT_FALSE(texts.empty()) << one.name;
    EXPECT_EQ(texts, kernel_texts(one.graph)) << one.name;
  }
}

}  // namespace
}  // namespace netlap::cuda
