#include <gmock/gmock.h>

#include <set>

#include "graph/candidates/candidate.h"
#include "graph/compiler.h"
#include "graph/ir/rewrite.h"
#include "ops/launch/call.h"
#include "ops/primitives/matmul.h"
#include "runtime/base/error.h"
#include "runtime/execute/executable.h"
#include "tests/support/cases.h"
#include "tests/support/devices.h"
#include "tests/support/emulated_gpu.h"

namespace netlap {
namespace {

using Result = ConvProblem::Result;
constexpr std::array kResults = {Result::Y, Result::X, Result::W};

void expect_equivalent(const Graph& graph, const Candidate& candidate) {
  Graph rewritten = graph;
  rewrite(rewritten, [&](Rewriter& b, const Node& node) -> std::optional<Values> {
    if (node.inputs.empty()) return std::nullopt;
    return Values{candidate.build(b, node.inputs)};
  });
  const std::vector<Tensor> inputs = test::random_inputs(graph);
  EXPECT_LT(
      relative_error(test::interpret(rewritten, inputs)[0], test::interpret(graph, inputs)[0]),
      1e-3)
      << candidate.name << " of\n"
      << to_string(graph);
}

std::vector<Candidate> candidates_of(const Graph& graph) {
  return candidates_for(graph.nodes.back().op, graph.types(graph.nodes.back().inputs));
}

TEST(Candidates, EachGivesTheConvolutionsResult) {
  std::set<std::string> families;
  for (const test::ConvCase& conv : test::conv_cases()) {
    for (const Result result : kResults) {
      const Graph graph = conv.graph(result, DType::F16);
      for (const Candidate& candidate : candidates_of(graph)) {
        families.insert(candidate.name.substr(0, candidate.name.find_first_of("0123456789")));
        expect_equivalent(graph, candidate);
      }
    }
  }
  EXPECT_THAT(families,
              testing::ElementsAre("direct-sums", "forward", "forward-refolded-",
                                   "forward-space-to-batch", "gemm", "padded-c", "refolded-",
                                   "space-to-batch", "space-to-depth", "unfused"));
}

TEST(Candidates, ChunksGiveTheConvolutionsResult) {
  for (const int64_t batch : {1, 5}) {
    for (const Result result : kResults) {
      const test::ConvCase conv{"", {batch, 2, 700}, {3, 2, 5}, {{2}, {3}, {4}, {7}}};
      const Graph graph = conv.graph(result, DType::F32);
      const Node& node = graph.nodes.back();
      Call call{node.op, {}, {View::row_major(node.types[0])}};
      for (const Value input : node.inputs)
        call.inputs.push_back(View::row_major(graph.type(input)));
      const Candidate candidate = chunked(ConvProblem::of(call).value(), 3);
      EXPECT_EQ(candidate.name, "chunks-3");
      expect_equivalent(graph, candidate);
    }
  }
}

TEST(Candidates, OnlyHugeTensorsAreOfferedChunks) {
  const auto names = [](int64_t samples) {
    std::vector<std::string> found;
    const test::ConvCase conv{"", {1, 1, samples}, {4, 1, 8}, {{2}, {1}, {0}, {0}}};
    for (const Candidate& c : candidates_of(conv.graph(Result::W, DType::F32)))
      found.push_back(c.name);
    return found;
  };
  EXPECT_THAT(names(100'000'000), testing::Contains("chunks-6"));
  EXPECT_THAT(names(1 << 20), testing::Each(testing::Not(testing::StartsWith("chunks"))));
}

TEST(Candidates, PaddedMatMulGivesTheProduct) {
  Builder b;
  const auto input = [&](const char* name, const Shape& shape) {
    return b.input(name, {DType::F16, shape});
  };
  b.output("y",
           b.emit(MatMul{{true, true, Fn::Relu}}, {input("a", {300, 201}), input("b", {201, 203}),
                                                   input("bias", {203}), input("z", {300, 203})}));
  const Graph graph = std::move(b).finish();
  ASSERT_EQ(candidates_of(graph).size(), 1U);
  expect_equivalent(graph, candidates_of(graph)[0]);
}

class Convolutions : public test::OnEveryDevice {};

TEST_P(Convolutions, MatchTheInterpreterAsTuned) {
  for (const test::ConvCase& conv : test::conv_cases()) {
    SCOPED_TRACE(conv.name);
    for (const Result result : kResults) {
      expect_matches_interpreter(conv.graph(result, DType::F16), 2e-3);
      if (GetParam() == "emulated") continue;
      expect_matches_interpreter(conv.graph(result, DType::F32), 1e-5, {.tune = false});
      expect_matches_interpreter(conv.graph(result, DType::F32), 1e-5,
                                 {.tune = false, .layout = ConvLayout::Nchw});
    }
  }
}

TEST_P(Convolutions, ThePlainEngineMatchesTheInterpreter) {
  for (const test::ConvCase& conv : test::conv_cases()) {
    SCOPED_TRACE(conv.name);
    for (const Result result : kResults) {
      expect_matches_interpreter(conv.graph(result, DType::F32), 1e-5,
                                 {.contiguity = Contiguity::Strided, .pins = {{"conv", "plain"}}});
    }
  }
}

TEST_P(Convolutions, WeightGradientsByRowsMatchTheInterpreter) {
  if (!backend()->target().features.wgmma) GTEST_SKIP() << "it needs Hopper";
  for (const test::ConvCase& conv : test::row_cases()) {
    SCOPED_TRACE(conv.name);
    if (GetParam() == "emulated" && conv.name == "many_segments") continue;  // it takes minutes
    const bool is_bfloat16 = conv.name == "dilated";
    expect_matches_interpreter(conv.graph(Result::W, is_bfloat16 ? DType::BF16 : DType::F16),
                               is_bfloat16 ? 5e-3 : 1e-3,
                               {.tune = false, .pins = {{"conv", "wgmma-rows"}}});
  }
}

NETLAP_ON_EVERY_DEVICE(Convolutions);

TEST(Choices, AreTimedRememberedAndReplayed) {
  const Graph graph = test::conv_cases()[0].graph(Result::Y, DType::F32);
  const auto product_of = [&](const CompileOptions& options, double* seconds = nullptr) {
    Compiler compiler(test::emulated_gpu(), options);
    const Program program = compiler.compile(graph);
    if (seconds) *seconds = compiler.tuning_seconds();
    return std::ranges::max(program.launches, {}, [](const Launch& l) { return l.info.flops; })
        .info;
  };
  double seconds = 0;
  const LaunchInfo tuned = product_of({}, &seconds);
  EXPECT_GT(seconds, 0);
  ASSERT_EQ(tuned.region_choice.candidates.size(), 2U);
  for (const Measurement& candidate : tuned.region_choice.candidates) {
    EXPECT_EQ(candidate.rejected, "");
    EXPECT_GT(candidate.seconds, 0);
  }
  EXPECT_EQ(product_of({}, &seconds).region_choice.winner, tuned.region_choice.winner);
  EXPECT_EQ(seconds, 0);

  const LaunchInfo pinned = product_of({.pins = {{"conv", "gemm"}, {"conv", "plain"}}});
  EXPECT_EQ(pinned.op, "MatMul");
  EXPECT_EQ(pinned.engine, "plain");
  CompileOptions replay{
      .choices = {{pinned.region_choice.key, "gemm"}, {pinned.engine_choice.key, "plain"}}};
  EXPECT_EQ(product_of(replay).engine, "plain");
  replay.choices.erase(pinned.engine_choice.key);
  const LaunchInfo defaulted = product_of(replay, &seconds);
  EXPECT_EQ(defaulted.region_choice.winner, "gemm");
  EXPECT_EQ(defaulted.engine, defaulted.engine_choice.candidates.at(0).name);
  EXPECT_EQ(seconds, 0);
  EXPECT_THAT([&] { product_of({.choices = {{"other work", "plain"}}}); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("saved for other shapes")));
  EXPECT_THAT([&] { product_of({.pins = {{"conv", "winograd"}}}); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("the pin cannot be met")));
}

}  // namespace
}  // namespace netlap
