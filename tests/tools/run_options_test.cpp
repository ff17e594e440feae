#include "tools/options/run_options.h"

#include <gmock/gmock.h>

#include "tools/cli/shared_options.h"

namespace netlap {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(RunOptions, EachTrainingOptionSetsItsOwnField) {
  const Arguments arguments{.options = {{"loss", {"output:y"}},
                                        {"optimizer", {"adamw"}},
                                        {"lr", {"not read", "0.5"}},
                                        {"beta1", {"0.1"}},
                                        {"beta2", {"0.2"}},
                                        {"epsilon", {"0.3"}},
                                        {"weight-decay", {"0.4"}},
                                        {"schedule", {"step"}},
                                        {"warmup-steps", {"2"}},
                                        {"step-size", {"3"}},
                                        {"gamma", {"0.6"}},
                                        {"clip-norm", {"4"}},
                                        {"accumulate", {"5"}},
                                        {"loss-scale", {"8"}},
                                        {"freeze", {"stem"}},
                                        {"freeze-bn", {"true"}},
                                        {"seed", {"7"}}}};
  const TrainOptions read = read_train_options(arguments, 100);
  EXPECT_THAT(read.loss, testing::FieldsAre(Loss::Kind::Output, "y", 0, 0));
  EXPECT_THAT(read.optimizer,
              testing::FieldsAre(Optimizer::Kind::AdamW, 0.5, 0.4, 0, false, 0.1, 0.2, 0.3));
  EXPECT_THAT(read.schedule, testing::FieldsAre(Schedule::Kind::Step, 2, 100, 3, 0.6));
  EXPECT_EQ(std::tie(read.clip_norm, read.accumulate, read.loss_scale, read.freeze, read.seed),
            std::tuple(4, 5, 8, "stem", 7U));
  EXPECT_TRUE(read.freeze_batch_norm);
}

TEST(RunOptions, TheOrderOfOptionsDoesNotMatter) {
  const std::vector<Option> options = train_step_options().options;
  RunOptions run;
  run.set(*std::ranges::find(options, "label-smoothing", &Option::name), {"0.1"});
  run.set(*std::ranges::find(options, "loss", &Option::name), {"cross-entropy"});
  EXPECT_EQ(run.train_options().loss.label_smoothing, 0.1);
}

TEST(RunOptions, EveryPinCounts) {
  const CompileOptions read =
      read_compile_options({.options = {{"pin", {"a=b=cudnn eng4_k2=1", "c=direct"}}}});
  EXPECT_THAT(read.pins, testing::ElementsAre(testing::FieldsAre("a=b", "cudnn eng4_k2=1"),
                                              testing::FieldsAre("c", "direct")));
}

TEST(RunOptions, ErrorsNameTheOption) {
  const std::array<const char*, 3> cases[] = {
      {"lr", "-1", "--lr: expected a number of at least 0, found \"-1\""},
      {"accumulate", "0", "--accumulate: expected a whole number from 1 to 1000000"},
      {"tune", "yes", "--tune: expected one of on, off"},
      {"workspace-limit", "1X", "--workspace-limit: expected a size"},
      {"schedule", "step", "--schedule step needs --step-size"},
      {"gamma", "0.1", "--step-size and --gamma are for --schedule step"}};
  for (const auto& [name, value, message] : cases) {
    const Arguments arguments = Arguments().with(name, value);
    const auto read = [&] {
      read_compile_options(arguments);
      read_train_options(arguments);
    };
    EXPECT_THAT(read, ThrowsMessage<InputError>(HasSubstr(message)));
  }
}

}  // namespace
}  // namespace netlap
