// What a GPU's training step does to a transformer, against the CPU's step, which does none of it.
#include <gmock/gmock.h>

#include "models/onnx/writer.h"
#include "models/train/trainer.h"
#include "runtime/base/text.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

constexpr int64_t kBatch = 2, kTokens = 9, kWidth = 16, kClasses = 259;

/// Two heads with dropout, and logits for each token.
Network tiny_transformer() {
  onnx::Writer w("tiny");
  int count = 0;
  const auto node = [&](const std::string& op, onnx::Names inputs, onnx::Attributes more = {}) {
    return w.node(op, fmt::format("{}{}", op, ++count), std::move(inputs), std::move(more));
  };
  const auto fixed = [&](const Tensor& value) {
    return w.initializer(std::to_string(++count), value);
  };
  const auto reshaped = [&](const std::string& x, const Shape& shape) {
    return node("Reshape", {x, fixed(Tensor::of<int64_t>({std::ssize(shape)}, shape))});
  };
  const auto linear = [&](const std::string& x, const std::string& name, int64_t width) {
    const auto drawn = [&](const char* role, const Shape& shape) {
      return w.initializer(name + role, random_uniform({DType::F32, shape}, ++count, -0.4, 0.4));
    };
    const std::string weight = node("Transpose", {drawn(".weight", {width, kWidth})});
    return node("Add", {node("MatMul", {x, weight}), drawn(".bias", {width})});
  };
  const std::string x = w.input({"x", DType::F32, {{{kBatch, ""}, {kTokens, ""}, {kWidth, ""}}}});
  const auto heads = [&](const std::string& name, const Shape& order) {
    return node("Transpose", {reshaped(linear(x, name, kWidth), {kBatch, kTokens, 2, kWidth / 2})},
                {{"perm", order}});
  };
  std::string y = node("MatMul", {heads("q", {0, 2, 1, 3}), heads("k", {0, 2, 3, 1})});
  y = node("Dropout", {node("Softmax", {y}), fixed(Tensor::full({DType::F32, {}}, 0.25))});
  y = node("Transpose", {node("MatMul", {y, heads("v", {0, 2, 1, 3})})},
           {{"perm", Shape{0, 2, 1, 3}}});
  w.output(linear(reshaped(y, {kBatch, kTokens, kWidth}), "head", kClasses), {"y", DType::F32});
  return std::move(w).finish();
}

class TransformerSteps : public test::OnEveryDevice {};

TEST_P(TransformerSteps, MatchTheCpuWithMergedProjectionsDropoutAndPaddedClasses) {
  const Tensor labels = random_uniform({DType::I64, {kBatch, kTokens}}, 2, 0, kClasses);
  labels.values<int64_t>()[0] = kIgnoredClass;
  labels.values<int64_t>()[1] = kClasses - 1;
  const NamedTensors batch = {{"x", random_uniform({DType::F32, {kBatch, kTokens, kWidth}}, 1)},
                              {kTarget, labels}};
  const TrainOptions training{.loss = {.label_smoothing = 0.1}, .loss_scale = 256};
  Trainer reference(tiny_transformer(), training, "cpu", {.tune = false});
  Trainer trainer(tiny_transformer(), training, backend(),
                  {.precision = Precision::Fp16, .tune = false});
  EXPECT_NEAR(trainer.step(batch).loss, reference.step(batch).loss, 2e-3);
  NamedTensors expected = reference.gradients();
  expected.erase("k.bias");  // a softmax does not notice it, so its gradient is rounding alone
  for (const auto& [name, value] : expected) {
    EXPECT_LT(relative_error(trainer.gradients().at(name), value), 5e-3) << name;
  }

  std::vector<int64_t> widths;
  std::vector<std::string> ops;
  for (const Launch& launch : trainer.plan(batch_types(batch))->program().launches) {
    ops.push_back(launch.info.op);
    if (launch.info.op == "MatMul" && launch.info.origin.phase() == Phase::Forward &&
        launch.outputs[0].view.rank() < 4) {
      widths.push_back(launch.outputs[0].view.shape.back());
    }
  }
  EXPECT_THAT(widths, testing::ElementsAre(3 * kWidth, 264));
  if (backend()->target().features.wgmma) {
    EXPECT_THAT(ops, testing::IsSupersetOf({"Attention", "AttentionGrad"}));
  }
}

constexpr int64_t kWords = 20'003, kRows = 128;

/// The logits come from the embedding's own table.
Network tied_embedding() {
  onnx::Writer w("tied");
  const std::string table = w.initializer("table", random_uniform({DType::F32, {kWords, 8}}, 1));
  const std::string x = w.input({"x", DType::I64, {{{kRows, ""}}}});
  const std::string rows = w.node("Tanh", "tanh", {w.node("Gather", "lookup", {table, x})});
  w.output(w.node("MatMul", "head", {rows, w.node("Transpose", "turn", {table})}),
           {"y", DType::F32});
  return std::move(w).finish();
}

TEST_P(TransformerSteps, ReadTheLogitsOnceAndAddALookupsGradientInPlace) {
  const Tensor labels = random_uniform({DType::I64, {kRows}}, 2, 0, kWords);
  labels.values<int64_t>()[0] = kIgnoredClass;
  labels.values<int64_t>()[1] = kWords - 1;
  const NamedTensors batch = {{"x", random_uniform({DType::I64, {kRows}}, 3, 0, 50)},
                              {kTarget, labels}};
  const TrainOptions training{.loss_scale = 4096};
  Trainer reference(tied_embedding(), training, "cpu", {.tune = false});
  Trainer trainer(tied_embedding(), training, backend(),
                  {.precision = Precision::Fp16, .tune = false});
  EXPECT_NEAR(trainer.step(batch).loss, reference.step(batch).loss, 2e-3);
  EXPECT_LT(relative_error(trainer.gradients().at("table"), reference.gradients().at("table")),
            2e-3);

  const auto plan = trainer.plan(batch_types(batch));
  const auto launches_that = [&](const auto& test) {
    return std::ranges::count_if(plan->program().launches, test);
  };
  EXPECT_EQ(launches_that([](const Launch& launch) {
              return launch.info.op != "MatMul" && launch.info.bytes >= 2 * kRows * kWords;
            }),
            1);
  EXPECT_EQ(launches_that([](const Launch& launch) {
              return launch.info.origin.phase() == Phase::Backward &&
                     launch.info.bytes >= 4 * 8 * kWords && launch.info.op != "MatMul";
            }),
            1)
      << "only the conversion of the head's gradient passes over the table";
}

INSTANTIATE_TEST_SUITE_P(, TransformerSteps, testing::Values("emulated", "gpu"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace netlap
