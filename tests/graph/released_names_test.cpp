// Users save choices by key, and pin engines and candidates by name, so neither may change.
#include <gmock/gmock.h>

#include <fstream>
#include <map>

#include "graph/ir/builder.h"
#include "graph/lower/lower.h"
#include "graph/passes/decompose.h"
#include "graph/tune/choose_candidates.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/primitives/chained.h"
#include "tests/support/cases.h"
#include "tests/support/emulated_gpu.h"

namespace netlap {
namespace {

using Result = ConvProblem::Result;

/// For each key of a choice, the names that a saved choice may give, each between tabs.
class Offers {
 public:
  void add_candidates(Graph graph) {
    choose_candidates(graph, selection_);
    for (const Node& node : graph.nodes) {
      if (node.origin.decision() == nullptr) continue;
      const Choice& choice = node.origin.decision()->choice;
      for (const Measurement& candidate : choice.candidates) add(choice.key, candidate.name);
    }
  }

  /// For each launch with work for the tensor cores, alone and chained to the next.
  void add_engines(Graph graph) {
    decompose(graph);
    const std::vector<Call> calls = lower(graph, {}).calls;
    for (size_t i = 0; i < calls.size(); ++i) {
      if (!ConvProblem::of(calls[i]) && !calls[i].op.as<MatMul>()) continue;
      add_engines(calls[i]);
      if (i + 1 == calls.size()) continue;
      const std::vector<View>& read = calls[i + 1].inputs;
      const auto link = std::ranges::find(read, calls[i].outputs[0].count(), &View::count);
      if (link == read.end()) continue;
      add_engines(Chained{calls[i], calls[i + 1], static_cast<size_t>(link - read.begin())}.call());
    }
  }

  const std::map<std::string, std::string>& names() const { return names_; }

 private:
  void add_engines(const Call& call) {
    for (const cuda::OwnKernel& kernel : cuda::own_kernels(call, selection_.backend().target())) {
      add(selection_.key_for(to_string(call)), kernel.name);
    }
  }

  void add(const std::string& key, const std::string& name) { names_[key] += "\t" + name + "\t"; }

  Selection selection_{test::emulated_gpu(), {.tune = false}};
  std::map<std::string, std::string> names_;
};

Graph product_with_gelu() {
  Builder b;
  const Value y =
      b.matmul(b.input("x", {DType::F16, {512, 256}}), b.input("w", {DType::F16, {256, 384}}));
  b.output("y", b.apply(Fn::Gelu, {y}));
  return std::move(b).finish();
}

TEST(Release1, KeepsItsKeysAndNames) {
  Offers offers;
  for (const auto& convs : {test::conv_cases(), test::row_cases()}) {
    for (const test::ConvCase& conv : convs) {
      for (const Result result : {Result::Y, Result::X, Result::W}) {
        offers.add_candidates(conv.graph(result, DType::F16));
        offers.add_engines(conv.graph(result, DType::F16));
      }
    }
  }
  for (const auto& cases : {test::chain_cases(), test::image_cases(), test::pair_cases()}) {
    for (const test::Case& one : cases) offers.add_engines(one.graph);
  }
  offers.add_engines(product_with_gelu());
  SavedChoices today(offers.names());
  std::ifstream released("tests/release_1/names.tsv");
  int count = 0;
  for (std::string line; std::getline(released, line); ++count) {
    const size_t tab = line.find('\t');
    EXPECT_THAT(today.find(line.substr(0, tab), {}),
                testing::Optional(testing::HasSubstr(line.substr(tab) + "\t")))
        << line;
  }
  EXPECT_GT(count, 100);
}

}  // namespace
}  // namespace netlap
