#include <gmock/gmock.h>

#include "graph/ir/builder.h"
#include "runtime/base/error.h"
#include "tests/support/cases.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

class Kernels : public test::OnEveryDevice {};

TEST_P(Kernels, MatchTheInterpreter) {
  for (const test::Case& one : test::kernel_cases()) {
    SCOPED_TRACE(one.name);
    expect_matches_interpreter(one.graph, one.tolerance);
  }
}

TEST_P(Kernels, IntegerDivisionByZeroNamesTheNode) {
  Builder b;
  b.set_origin(Origin({"ratio", "Div"}));
  b.output("y", b.div(6.0, b.input("x", {DType::I32, {3}})));
  const Graph graph = std::move(b).finish();
  EXPECT_THAT(run(graph, {Tensor::of<int32_t>({3}, {1, -2, 4})})[0].to_vector<int32_t>(),
              testing::ElementsAre(6, -3, 1));
  EXPECT_THAT([&] { run(graph, {Tensor::of<int32_t>({3}, {1, 0, 4})}); },
              testing::ThrowsMessage<InputError>("Div \"ratio\": integer division by zero"));
}

NETLAP_ON_EVERY_DEVICE(Kernels);

}  // namespace
}  // namespace netlap
