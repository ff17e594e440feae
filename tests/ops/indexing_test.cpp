#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "graph/ir/builder.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/reduce.h"
#include "runtime/base/error.h"
#include "runtime/execute/executable.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

/// Whole numbers from `low` to `high`, so that ties and repeats are common.
Tensor drawn(const TensorType& type, int low, int high) {
  std::mt19937 random(type.count());
  std::vector<int64_t> values(type.count());
  for (int64_t& value : values) value = std::uniform_int_distribution(low, high)(random);
  return Tensor::of(type.shape, values).cast(type.dtype);
}

/// A graph and its inputs.
struct Case {
  Builder b;
  std::vector<Tensor> inputs;

  Value input(Tensor value) {
    inputs.push_back(std::move(value));
    return b.input(std::to_string(inputs.size()), inputs.back().type());
  }
  void output(Value value) { b.output(std::to_string(b.graph().outputs.size()), value); }
};

class Indexing : public test::OnEveryDevice {
 protected:
  void expect_exact(Case& c) const {
    const Graph graph = std::move(c.b).finish();
    const std::vector<Tensor> expected = test::interpret(graph, c.inputs);
    const std::vector<Tensor> actual = run(graph, c.inputs);
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_EQ(actual[i].to_vector<double>(), expected[i].to_vector<double>()) << "output " << i;
    }
  }
};

TEST_P(Indexing, GathersRowsAndElements) {
  Case c;
  const Value table = c.input(drawn({DType::F16, {9, 24}}, -99, 99));
  c.output(c.b.take(table, c.input(drawn({DType::I64, {2, 7}}, -9, 8)), 0));
  const Value picks = c.input(drawn({DType::I64, {24, 5}}, -9, 8));
  c.output(c.b.emit(Gather{1}, {c.b.swap_axes(table, 0, 1), picks}));
  expect_exact(c);
}

TEST_P(Indexing, ScattersRepeatedIndicesInOrder) {
  Case c;
  const Value data = c.input(drawn({DType::F32, {40, 3}}, -9, 9));
  const Value updates = c.input(drawn({DType::F32, {300, 3}}, -9, 9));
  const Value rows = c.b.broadcast(c.input(drawn({DType::I64, {300, 1}}, -30, 5)), {300, 3});
  c.output(c.b.emit(Scatter{0, Fn::Add}, {data, rows, updates}));
  c.output(c.b.emit(Scatter{0}, {data, c.input(drawn({DType::I64, {300, 3}}, 0, 35)), updates}));
  expect_exact(c);
}

TEST_P(Indexing, AddsManyUpdatesOfFewIndices) {
  Case c;
  const Value data = c.input(drawn({DType::F32, {2, 5, 8}}, -9, 9));
  const Value updates = c.input(drawn({DType::F32, {2, 333, 8}}, -9, 9));
  const Value rows = c.b.broadcast(c.input(drawn({DType::I64, {2, 333, 1}}, 1, 4)), {2, 333, 8});
  c.output(c.b.emit(Scatter{1, Fn::Add}, {data, rows, updates}));
  expect_exact(c);
}

TEST_P(Indexing, SortsStablyWithNanLargest) {
  Case c;
  const Tensor floats = drawn({DType::F32, {4200}}, -50, 50);
  for (const int i : {3, 700, 4199}) floats.values<float>()[i] = NAN;
  floats.values<float>()[5] = -0.0F;
  floats.values<float>()[6] = INFINITY;
  c.output(c.b.emit(ArgSort{0, false}, {c.input(floats)}));
  c.output(c.b.emit(ArgSort{1, true}, {c.input(drawn({DType::I8, {2, 19, 3}}, -4, 4))}));
  expect_exact(c);
}

TEST_P(Indexing, ScansLongAndShortLines) {
  Case c;
  c.output(c.b.emit(Scan{Fn::Add, 1}, {c.input(drawn({DType::F32, {2, 700}}, -9, 9))}));
  c.output(c.b.emit(Scan{Fn::Mul, 0}, {c.input(drawn({DType::I32, {6, 50}}, 1, 3))}));
  expect_exact(c);
}

TEST_P(Indexing, ReportsAnIndexOutOfRange) {
  for (const bool scatters : {false, true}) {
    Case c;
    const Value data = c.input(drawn({DType::F32, {4}}, 0, 9));
    const Value indices = c.input(Tensor::of<int64_t>({4}, {0, 1, 3, 2}));
    c.b.set_origin(Origin({"pick", "Index"}));
    c.output(scatters ? c.b.emit(Scatter{0}, {data, indices, data}) : c.b.take(data, indices, 0));
    const Graph graph = std::move(c.b).finish();
    Residents residents(backend()->device());
    Executable step(compile(graph), residents);
    for (const int64_t index : {int64_t{1} << 40, int64_t{4}, int64_t{-5}, INT64_MIN}) {
      c.inputs[1].values<int64_t>()[2] = index;
      EXPECT_THAT([&] { step.run(c.inputs); },
                  testing::ThrowsMessage<InputError>(
                      testing::StartsWith("Index \"pick\": an index is out of range for f32[4]")));
    }
    c.inputs[1].values<int64_t>()[2] = -1;
    EXPECT_EQ(step.run(c.inputs)[0].to_vector<float>(),
              test::interpret(graph, c.inputs)[0].to_vector<float>());
  }
}

NETLAP_ON_EVERY_DEVICE(Indexing);

}  // namespace
}  // namespace netlap
