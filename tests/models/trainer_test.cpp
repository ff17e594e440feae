// The Trainer's interface and the shape of its step. tests/python compares its numbers with
// PyTorch.
#include "models/train/trainer.h"

#include <gmock/gmock.h>

#include "models/builtin/small_cnn.h"
#include "runtime/base/error.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

NamedTensors batch_of(int64_t size) {
  return {{"image", random_uniform({DType::F32, {size, 1, 28, 28}}, 1)},
          {kTarget, random_uniform({DType::I64, {size}}, 2, 0, 10)}};
}

TrainOptions with_momentum() {
  return {.optimizer = {.learning_rate = 0.01, .momentum = 0.9}, .loss_scale = 256};
}

void expect_near(const NamedTensors& found, const NamedTensors& expected, double tolerance) {
  ASSERT_EQ(found.size(), expected.size());
  for (const auto& [name, value] : expected) {
    EXPECT_LE(relative_error(found.at(name), value), tolerance) << name;
  }
}

class Training : public test::OnEveryDevice {
 protected:
  Trainer make(Precision precision) const {
    return {small_cnn(0), with_momentum(), backend(), {.precision = precision, .tune = false}};
  }
};

TEST_P(Training, MatchesTheCpuAndGoesOnFromItsState) {
  const NamedTensors batch = batch_of(2);
  Trainer reference(small_cnn(0), with_momentum(), "cpu", {.tune = false});
  reference.step(batch);
  Trainer trainer = make(Precision::Fp32);
  trainer.restore(reference.state());
  EXPECT_NEAR(trainer.step(batch).loss, reference.step(batch).loss, 1e-5);
  expect_near(trainer.gradients(), reference.gradients(), 1e-4);
  expect_near(trainer.parameters(), reference.parameters(), 1e-4);
}

TEST_P(Training, InFp16NoParameterIsCopiedAndEachBufferIsUpdatedOnce) {
  Trainer trainer = make(Precision::Fp16);
  const std::shared_ptr<Executable> step = trainer.plan(batch_types(batch_of(2)));
  const int64_t parameter_bytes = small_cnn(0).initializers().at("fc1.weight").bytes() / 2;
  int large_updates = 0;
  for (const Launch& launch : step->program().launches) {
    if (launch.info.bytes < parameter_bytes) continue;
    large_updates += launch.info.origin.phase() == Phase::Update ? 1 : 0;
    EXPECT_NE(launch.info.op, "Copy") << launch.info.origin.label() << launch.info.note;
  }
  EXPECT_EQ(large_updates, 2) << "the gradient's norm, and the update";

  const NamedTensors before = small_cnn(0).initializers();
  EXPECT_TRUE(trainer.step(batch_of(2)).updated);
  const NamedTensors after = trainer.parameters();
  for (const auto& [name, gradient] : trainer.gradients()) {
    const Tensor expected = before.at(name).clone();
    const std::span<float> slopes = gradient.values<float>();
    for (size_t i = 0; i < slopes.size(); ++i) expected.values<float>()[i] -= 0.01F * slopes[i];
    EXPECT_LT(relative_error(after.at(name), expected), 1e-6) << name;
  }
}

NETLAP_ON_EVERY_DEVICE(Training);

TEST(Trainer, PlansShareOneArenaAndEvaluationChangesNothing) {
  Trainer trainer(small_cnn(0), with_momentum(), "cpu", {.tune = false});
  const std::shared_ptr<Executable> full = trainer.plan(batch_types(batch_of(4)));
  EXPECT_EQ(trainer.plan(batch_types(batch_of(3)))->arena().memory, full->arena().memory);
  EXPECT_EQ(trainer.plan(batch_types(batch_of(4))), full);
  trainer.set_learning_rate(0.5);
  EXPECT_EQ(trainer.step(batch_of(4)).learning_rate, 0.5);

  const NamedTensors before = trainer.state();
  EXPECT_EQ(trainer.evaluate(batch_of(3)).labels, 3);
  EXPECT_EQ(trainer.outputs().at(0).shape(), (Shape{3, 10}));
  expect_near(trainer.state(), before, 0);
  EXPECT_THROW(trainer.gradients(), InputError);
}

TEST(Trainer, AWrongNameGetsTheRightOnes) {
  Trainer trainer(small_cnn(0), {}, "cpu");
  EXPECT_THAT([&] { trainer.step({{"picture", batch_of(1).at("image")}}); },
              ThrowsMessage<InputError>(HasSubstr("the model takes \"image\"")));
}

}  // namespace
}  // namespace netlap
