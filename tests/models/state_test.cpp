#include <gmock/gmock.h>

#include "models/model.h"
#include "models/onnx/writer.h"
#include "runtime/base/error.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

using onnx::Writer;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int64_t kHeads = 2;
constexpr int64_t kWidth = 8;

Tensor floats(const std::vector<float>& values) { return Tensor::of({std::ssize(values)}, values); }
std::vector<float> numbers(const Tensor& tensor) { return tensor.to_vector<float>(); }
Signature vector_named(const std::string& name) { return {name, DType::F32, {{{{}, "n"}}}}; }

Tensor rows(int64_t count, uint64_t seed) {
  return random_uniform({DType::F32, {1, kHeads, count, kWidth}}, seed, -1, 1);
}

/// next = total + x, and twice = 2 * next.
Network accumulator() {
  Writer w("accumulator");
  const std::string next =
      w.node("Add", "add", {w.input(vector_named("total")), w.input(vector_named("x"))});
  w.output(w.node("Add", "double", {next, next}), {"twice", DType::F32});
  w.output(next, {"next", DType::F32});
  return std::move(w).finish();
}

/// Attention of x's projection over a cache that it is appended to, and then over a memory.
Network decoder() {
  Writer w("decoder");
  const auto sequence = [&](const std::string& name) {
    return w.input({name, DType::F32, {{{1, ""}, {kHeads, ""}, {{}, name}, {kWidth, ""}}}});
  };
  const auto attend = [&](const std::string& name, const std::string& q, const std::string& kv) {
    const std::string keys =
        w.node("Transpose", name + "/keys", {kv}, {{"perm", Shape{0, 1, 3, 2}}});
    const std::string scores = w.node("MatMul", name + "/scores", {q, keys});
    return w.node("MatMul", name, {w.node("Softmax", name + "/weights", {scores}), kv});
  };
  const Tensor weight = random_uniform({DType::F32, {kWidth, kWidth}}, 1, -1, 1);
  const std::string q = w.node("MatMul", "project", {sequence("x"), w.initializer("w", weight)});
  const std::string present = w.node("Concat", "append", {sequence("past"), q}, {{"axis", 2}});
  w.output(attend("cross", attend("self", q, present), sequence("memory")), {"y", DType::F32});
  w.output(present, {"present", DType::F32});
  return std::move(w).finish();
}

class State : public test::OnEveryDevice {
 protected:
  Model model_of(const Network& network, Precision precision = Precision::Own) const {
    return {network, backend(), {.precision = precision, .tune = false}};
  }

  /// Decodes with the cache on the device, beside a CPU that gets every input in its exact shape.
  Model decode(Precision precision, double tolerance) const {
    Model model = model_of(decoder(), precision);
    Model reference(decoder(), "cpu");
    reference.set_lengths(Lengths::Exact);
    model.set_lengths(Lengths::Varying);
    const Tensor memory = rows(24, 2);
    Tensor past = rows(250, 3);
    model.hold("memory", memory);
    model.hold("past", past);
    model.carry("present", "past");
    for (int step = 0; step < 12; ++step) {
      const Tensor x = rows(1, 10 + step);
      const std::vector<Tensor> expected =
          reference.run({{"x", x}, {"past", past}, {"memory", memory}});
      const Results results = model.step({{"x", x}}, {"y"});
      EXPECT_TRUE(results.is_padded());
      EXPECT_LT(relative_error(results.download("y"), expected[0]), tolerance) << step;
      past = expected[1];
    }
    EXPECT_LT(relative_error(model.held("past").download(), past), tolerance);
    EXPECT_LE(model.plans_made(), 3) << "for a capacity of 256, for crossing it, and for the next";
    return model;
  }
};

TEST_P(State, CarriesAnOutputIntoTheNextCall) {
  Model model = model_of(accumulator());
  model.hold("total", floats({0, 10}));
  model.carry("next", "total");
  EXPECT_THAT(numbers(model.run({{"x", floats({1, 2})}})[0]), ElementsAre(2, 24));
  EXPECT_THAT(numbers(model.run({{"x", floats({3, 4})}})[1]), ElementsAre(4, 16));
  const DeviceTensor saved = model.held("total");
  model.step({{"x", floats({5, 5})}}, {});
  EXPECT_THAT(numbers(model.held("total").download()), ElementsAre(9, 21));

  model.hold("total", saved);
  EXPECT_THAT(numbers(model.run({{"x", floats({1, 1})}})[1]), ElementsAre(5, 17));
  EXPECT_THAT(numbers(saved.download()), ElementsAre(4, 16));
  const NamedTensors both = {{"x", floats({1, 1})}, {"total", floats({0, 0})}};
  EXPECT_THAT(numbers(model.run(both)[1]), ElementsAre(1, 1)) << "a given input wins";
  EXPECT_THAT(numbers(model.held("total").download()), ElementsAre(1, 1));
}

TEST_P(State, PassesAnOutputToAnotherModel) {
  Model first = model_of(accumulator());
  const NamedTensors inputs = {{"x", floats({1, 2})}, {"total", floats({1, 1})}};
  const DeviceTensor kept = first.step(inputs, {"twice"}).keep("twice");
  first.run({{"x", floats({0, 0})}, {"total", floats({0, 0})}});
  Model same_device = model_of(accumulator());
  Model cpu(accumulator(), "cpu");
  for (Model* second : {&same_device, &cpu}) {
    second->hold("total", kept);
    EXPECT_THAT(numbers(second->run({{"x", floats({1, 1})}})[1]), ElementsAre(5, 7));
    EXPECT_THAT(numbers(second->run({{"x", floats({2, 2})}})[1]), ElementsAre(6, 8));
  }
}

TEST_P(State, GrowsACacheInPlace) {
  Model model = decode(Precision::Own, 1e-5);
  const Program& program = model.step({{"x", rows(1, 1)}}, {"y"}).plan()->program();
  EXPECT_EQ(std::ranges::count(program.buffers, Buffer::Kind::Variable, &Buffer::kind), 2);
  for (const Launch& launch : program.launches) {
    EXPECT_THAT(launch.info.note, testing::Not(HasSubstr("variable")));
  }
}

TEST_P(State, KeepsACacheInSixteenBits) {
  Model model = decode(Precision::Fp16, 5e-3);
  for (const Buffer& buffer : model.step({{"x", rows(1, 1)}}, {"y"}).plan()->program().buffers) {
    if (buffer.kind != Buffer::Kind::Variable) continue;
    EXPECT_THAT(buffer.bytes / (kHeads * kWidth * 2), testing::AnyOf(24, 512));
  }
}

TEST_P(State, ShiftsAWindowInPlace) {
  Writer w("window");
  const auto list = [&](const char* name, int64_t value) {
    return w.initializer(name, Tensor::of<int64_t>({1}, {value}));
  };
  const std::string past = w.input(vector_named("past"));
  const std::string all =
      w.node("Concat", "append", {past, w.input(vector_named("x"))}, {{"axis", 0}});
  w.output(w.node("Slice", "drop", {all, list("first", 1), list("end", INT64_MAX)}),
           {"present", DType::F32});
  w.output(w.node("Identity", "keep", {past}), {"before", DType::F32});
  Model model = model_of(std::move(w).finish());
  model.set_lengths(Lengths::Varying);
  std::vector<float> window = numbers(random_uniform({DType::F32, {1000}}, 1));
  model.hold("past", floats(window));
  model.carry("present", "past");
  for (const float x : {2.0F, 3.0F, 4.0F}) {
    EXPECT_EQ(numbers(model.step({{"x", floats({x})}}, {"before"}).download("before")), window);
    window.erase(window.begin());
    window.push_back(x);
  }
  EXPECT_EQ(numbers(model.held("past").download()), window);
}

INSTANTIATE_TEST_SUITE_P(, State, testing::Values("cpu", "emulated_discrete", "gpu"),
                         [](const auto& device) { return device.param; });

TEST(HeldInput, StartsFromAnEmptyCache) {
  Model model(decoder(), "cpu");
  Model reference(decoder(), "cpu");
  reference.set_lengths(Lengths::Exact);
  Tensor past = rows(0, 1);
  model.hold("past", past);
  model.carry("present", "past");
  for (const int64_t count : {1, 1, 3, 1, 5, 2, 1}) {
    const NamedTensors inputs = {{"x", rows(count, count)}, {"memory", rows(4, 2)}};
    NamedTensors all = inputs;
    all["past"] = past;
    const std::vector<Tensor> expected = reference.run(all);
    const std::vector<Tensor> found = model.run(inputs);
    EXPECT_LT(relative_error(found[0], expected[0]), 1e-5);
    EXPECT_LT(relative_error(found[1], past = expected[1]), 1e-5);
  }
}

TEST(HeldInput, SurvivesAPlanWhoseGuardFails) {
  Writer w("positives");
  const std::string x = w.input(vector_named("x"));
  const std::string total = w.input({"total", DType::F32});
  const std::string zero = w.initializer("zero", floats({0}));
  const std::string kept = w.node("Compress", "keep", {x, w.node("Greater", "test", {x, zero})});
  w.output(w.node("Add", "add", {total, w.node("ReduceSum", "sum", {kept})}), {"next", DType::F32});
  const Network network = std::move(w).finish();
  for (const Lengths lengths : {Lengths::Exact, Lengths::Varying}) {
    Model model(network, "cpu");
    model.set_lengths(lengths);
    model.hold("total", floats({0}));
    model.carry("next", "total");
    model.run({{"x", floats({1, -1, -1})}});
    model.run({{"x", floats({-1, -1, -1})}});
    model.run({{"x", floats({10, 10, -1})}});
    EXPECT_THAT(numbers(model.run({{"x", floats({-1, 100, -1})}})[0]), ElementsAre(121));
  }
}

TEST(HeldInput, NamesWhatIsWrong) {
  Model model(accumulator(), "cpu");
  const auto throws = [](const char* text) { return ThrowsMessage<InputError>(HasSubstr(text)); };
  EXPECT_THAT([&] { model.hold("sum", floats({1})); }, throws("the model has \"total\", \"x\""));
  EXPECT_THAT([&] { model.hold("total", rows(1, 1)); }, throws("must be f32[n]"));
  EXPECT_THAT([&] { model.hold("total", DeviceTensor()); }, throws("holds no tensor"));
  EXPECT_THAT([&] { model.carry("total", "next"); }, throws("no output \"total\""));
  EXPECT_THAT([&] { model.held("total"); }, throws("holds no value"));
  model.hold("total", floats({1}));
  const Results results = model.step({{"x", floats({1})}}, {"next"});
  EXPECT_THAT([&] { results.download("twice"); }, throws("not asked for"));
  model.run({{"x", floats({1})}});
  EXPECT_THAT([&] { results.download("next"); }, throws("gone"));
  model.release("total");
  EXPECT_THAT([&] { model.run({{"x", floats({1})}}); }, throws("\"total\" is missing"));
}

}  // namespace
}  // namespace netlap
