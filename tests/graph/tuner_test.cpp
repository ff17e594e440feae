// The tuner, on a device whose kernels say how long they take.
#include "graph/tune/tuner.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/file.h>
#include <unistd.h>

#include <cmath>
#include <set>
#include <thread>
#include <utility>

#include "runtime/base/error.h"
#include "runtime/base/notice.h"
#include "runtime/execute/host_device.h"
#include "runtime/execute/plan_memory.h"

namespace netlap {
namespace {

using testing::HasSubstr;

constexpr int64_t kCount = 100'000;

/// Copies the first `written` elements, times `factor`.
struct Scaling final : Kernel {
  double seconds = 0;
  float factor = 1;
  int64_t written = kCount;
  int runs = 0;
  std::function<void()> on_launch = [] {};

  void launch(const KernelArgs& args) override {
    on_launch();
    const auto* x = static_cast<const float*>(args.inputs[0]);
    for (int64_t i = 0; i < written; ++i) static_cast<float*>(args.outputs[0])[i] = factor * x[i];
  }
};

class Scripted final : public Recording {
 public:
  explicit Scripted(std::vector<BoundLaunch> launches) : launches_(std::move(launches)) {}

  void run() override { HostDevice(DeviceInfo{}).record(launches_)->run(); }
  Timeline trace(int /*steps*/) override { return {}; }
  double time(int steps) override {
    run();
    auto& kernel = static_cast<Scaling&>(*launches_[0].kernel);
    kernel.runs += steps * static_cast<int>(launches_.size());
    return kernel.seconds * static_cast<double>(launches_.size());
  }

 private:
  std::vector<BoundLaunch> launches_;
};

struct ScriptedDevice final : HostDevice {
  using HostDevice::HostDevice;

  /// How many more times the device makes its caller wait for another process's time slice.
  int busy_waits = 0;

  void synchronize() override {
    if (busy_waits > 0) {
      --busy_waits;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  std::unique_ptr<Recording> record(std::vector<BoundLaunch> launches) override {
    return std::make_unique<Scripted>(std::move(launches));
  }
};

class Tuning : public testing::Test {
 protected:
  Tuning() { race.reference = contender("plain", 1).build; }

  Contender contender(const std::string& name, double seconds) {
    const auto kernel = kernels[name] = std::make_shared<Scaling>();
    kernel->seconds = seconds;
    return {name, [kernel] {
              const View view = View::row_major({DType::F32, {kCount}});
              Program program{
                  {{Buffer::Kind::Input, 4 * kCount}, {Buffer::Kind::Output, 4 * kCount}},
                  {{kernel, {{0, view}}, {{1, view}}}},
                  {{"x", {0, view}}},
                  {{"y", {1, view}}}};
              plan_memory(program, Concurrency::Serial);
              return program;
            }};
  }

  static Contender broken() {
    return {"broken", []() -> Program { throw DeviceError("no such engine"); }};
  }

  ScriptedDevice device{DeviceInfo{.name = "scripted", .libraries = "1.0"}};
  Race race{.key = testing::UnitTest::GetInstance()->current_test_info()->name(),
            .label = "Conv stem",
            .tolerance = 1e-3};
  std::map<std::string, std::shared_ptr<Scaling>> kernels;
};

TEST_F(Tuning, TheFastestRightContenderWinsAndASlowOneGetsOneTrial) {
  race.contenders = {contender("good", 2e-4),    contender("wrong", 1e-6),
                     contender("partial", 1e-6), broken(),
                     contender("slow", 1e-2),    contender("best", 1e-4)};
  kernels["wrong"]->factor = 1.01F;
  kernels["partial"]->written = kCount - 1;
  const Choice choice = Tuner(device, 100).run(race);
  EXPECT_EQ(choice.winner, "best");
  ASSERT_EQ(choice.candidates.size(), 6);
  EXPECT_EQ(choice.candidates[1].rejected, "its result is off by 1.0e-02");
  EXPECT_THAT(choice.candidates[2].rejected, HasSubstr("has a NaN"));
  EXPECT_EQ(choice.candidates[3].rejected, "no such engine");
  EXPECT_DOUBLE_EQ(choice.candidates[5].seconds, 1e-4);
  // Each has one run whose result is checked.
  EXPECT_EQ(kernels["wrong"]->runs, 1);
  EXPECT_EQ(kernels["slow"]->runs, 2);
  EXPECT_GT(kernels["best"]->runs, 2);
}

TEST_F(Tuning, AVerySlowContenderRunsOnceAndEndsARankedRace) {
  race.contenders = {contender("good", 2e-4), contender("crawling", 3), contender("next", 4)};
  race.is_ranked = true;
  EXPECT_EQ(Tuner(device, 100).run(race).winner, "good");
  EXPECT_EQ(kernels["crawling"]->runs, 1);
  EXPECT_EQ(kernels["next"]->runs, 0);
}

TEST_F(Tuning, ARaceWithAGoodLeaderEndsAfterSixteenThatAreNoBetter) {
  for (int i = 0; i < 24; ++i) race.contenders.push_back(contender(std::to_string(i), 2e-4));
  kernels["3"]->seconds = 1.5e-4;
  kernels["23"]->seconds = 1e-4;
  race.good_seconds = 1.6e-4;
  const Choice early = Tuner(device, 100).run(race);
  EXPECT_EQ(early.winner, "3");
  EXPECT_GT(early.candidates.at(19).seconds, 0);
  EXPECT_EQ(early.candidates.at(20).seconds, 0);
  race.good_seconds = 1.4e-4;
  EXPECT_EQ(Tuner(device, 100).run(race).winner, "23");
}

TEST_F(Tuning, ARaceWithAGoodLeaderEndsAfterFourThatAreFarBehind) {
  race.contenders = {contender("good", 1e-4)};
  for (int i = 0; i < 6; ++i) race.contenders.push_back(contender(std::to_string(i), 2e-3));
  race.good_seconds = 2e-4;
  const Choice choice = Tuner(device, 100).run(race);
  EXPECT_GT(choice.candidates.at(4).seconds, 0);
  EXPECT_EQ(choice.candidates.at(5).seconds, 0);
}

TEST_F(Tuning, PlainArithmeticIsNotTriedOnceItCannotWin) {
  ScriptedDevice rated(DeviceInfo{.name = "rated", .fp32_flops = 1e12});
  race.contenders = {contender("tensor", 1e-4), contender("plain", 1e-3)};
  race.contenders[0].build = [build = race.contenders[0].build] {
    Program program = build();
    program.launches[0].info.tensor_cores = true;
    return program;
  };
  race.contenders[1].lacks_tensor_cores = true;
  race.flops = 2e8;
  EXPECT_EQ(Tuner(rated, 100).run(race).candidates.at(1).seconds, 0);
  race.flops = 5e7;
  EXPECT_DOUBLE_EQ(Tuner(rated, 100).run(race).candidates.at(1).seconds, 1e-3);
}

// cuDNN's depthwise kernels are compiled at run time, and its precompiled ones use the tensor cores
// at a hundredth of the roofline.
TEST_F(Tuning, AContenderThatIsSlowToBuildIsTriedUnlessTheLeaderIsGood) {
  race.contenders = {contender("compiled", 1e-4), contender("tensor", 2e-3)};
  race.contenders[0].slow_to_build = true;
  race.contenders[1].build = [build = race.contenders[1].build] {
    Program program = build();
    program.launches[0].info.tensor_cores = true;
    return program;
  };
  race.good_seconds = 1e-4;
  EXPECT_EQ(Tuner(device, 100).run(race).winner, "compiled");
  race.good_seconds = 2e-3;
  EXPECT_EQ(Tuner(device, 100).run(race).winner, "tensor");
}

TEST_F(Tuning, ContendersRunOnlyWhileTheLockIsHeld) {
  const std::string path = testing::TempDir() + "netlap-turn-" + std::to_string(getpid());
  const auto is_locked = [&] {
    const int file = open(path.c_str(), O_RDONLY | O_CREAT, 0600);
    const bool locked = flock(file, LOCK_EX | LOCK_NB) != 0;
    close(file);
    return locked;
  };
  race.contenders = {contender("good", 2e-4)};
  std::set<bool> seen;
  kernels["good"]->on_launch = [&] { seen.insert(is_locked()); };
  setenv("NETLAP_LOCK", path.c_str(), 1);
  Tuner(device, 100).run(race);
  unsetenv("NETLAP_LOCK");
  EXPECT_THAT(seen, testing::ElementsAre(true));
  EXPECT_FALSE(is_locked());
  unlink(path.c_str());
}

TEST_F(Tuning, AChoiceIsCachedOnlyForTheSameDeviceAndLibraries) {
  race.contenders = {contender("good", 2e-4), contender("best", 1e-4)};
  Tuner(device, 100).run(race);
  const std::optional<Choice> cached = Tuner(device, 100).cached(race.key);
  ASSERT_TRUE(cached);
  EXPECT_EQ(cached->winner, "best");
  EXPECT_EQ(cached->candidates.size(), 2);
  ScriptedDevice upgraded(DeviceInfo{.name = "scripted", .libraries = "1.1"});
  EXPECT_FALSE(Tuner(upgraded, 100).cached(race.key));
}

TEST_F(Tuning, WithoutBudgetTheFirstThatWorksWinsAndIsNotStored) {
  race.contenders = {broken(), contender("good", 2e-4), contender("best", 1e-4)};
  EXPECT_EQ(Tuner(device, 0).run(race).winner, "good");
  EXPECT_FALSE(Tuner(device, 100).cached(race.key));
}

TEST_F(Tuning, ARaceInWhichAContenderLackedMemoryIsNotStored) {
  race.contenders = {contender("small", 2e-4), contender("huge", 1e-4)};
  race.contenders[1].build = [build = race.contenders[1].build] {
    Program program = build();
    program.arena_bytes = int64_t{1} << 50;
    return program;
  };
  EXPECT_EQ(Tuner(device, 100).run(race).winner, "small");
  EXPECT_FALSE(Tuner(device, 100).cached(race.key));
}

TEST_F(Tuning, AContenderThatFailsOnceIsTriedAgain) {
  race.contenders = {contender("good", 2e-4), contender("best", 1e-4)};
  bool has_failed = false;
  kernels["best"]->on_launch = [&] {
    if (!std::exchange(has_failed, true)) throw DeviceError("execution failed");
  };
  EXPECT_EQ(Tuner(device, 100).run(race).winner, "best");
  EXPECT_TRUE(Tuner(device, 100).cached(race.key));
}

TEST_F(Tuning, ATransientErrorKeepsItsRaceAndAnyAroundItOffTheDisk) {
  Race inner = race;
  inner.key += " inner";
  inner.contenders = {contender("good", 2e-4), contender("unlucky", 1e-4)};
  kernels["unlucky"]->on_launch = [] { throw TransientError("the capture was invalidated"); };
  Tuner tuner(device, 100);
  race.contenders = {{"outer", [&] {
                        if (!tuner.cached(inner.key)) tuner.run(inner);
                        return inner.contenders[0].build();
                      }}};
  for (int repeat = 0; repeat < 2; ++repeat) {  // the second finds the inner result in memory
    EXPECT_EQ(tuner.run(race).winner, "outer");
    EXPECT_FALSE(Tuner(device, 100).cached(inner.key));
    EXPECT_FALSE(Tuner(device, 100).cached(race.key));
  }
}

TEST_F(Tuning, ATimingThatAnotherProcessDisturbedIsRepeated) {
  race.contenders = {contender("good", 2e-4), contender("best", 1e-2)};
  Scaling& best = *kernels["best"];
  best.on_launch = [&] {
    if (best.runs == 1) device.busy_waits = 3;
    if (best.runs == 2) best.seconds = 1e-4;
  };
  EXPECT_EQ(Tuner(device, 100).run(race).winner, "best");
  EXPECT_TRUE(Tuner(device, 100).cached(race.key));
}

// The times are those of a race on an H200 whose clock rose after the third contender.
TEST_F(Tuning, ContendersThatRanWhileTheCardWasSlowAreTimedAgain) {
  race.contenders = {contender("first", 30.1e-6), contender("best", 29.9e-6),
                     contender("poor", 39e-6), contender("late", 25e-6)};
  kernels["late"]->on_launch = [&] {
    kernels["first"]->seconds = 24.3e-6;
    kernels["best"]->seconds = 23.7e-6;
  };
  const Choice choice = Tuner(device, 100).run(race);
  EXPECT_EQ(choice.winner, "best");
  EXPECT_DOUBLE_EQ(choice.candidates.at(1).seconds, 23.7e-6);
}

TEST_F(Tuning, OnASteadyCardOnlyTheFirstOfTheLosersIsTimedAgain) {
  race.contenders = {contender("first", 30e-6), contender("second", 30e-6),
                     contender("best", 25e-6)};
  EXPECT_EQ(Tuner(device, 100).run(race).winner, "best");
  EXPECT_GT(kernels["first"]->runs, kernels["second"]->runs);
}

TEST_F(Tuning, ALeaderKeepsItsPlaceIfTheCardSlowsDownDuringTheFinal) {
  race.contenders = {contender("best", 24e-6), contender("close", 25e-6)};
  kernels["close"]->on_launch = [&] { kernels["best"]->seconds = 30e-6; };
  EXPECT_EQ(Tuner(device, 100).run(race).winner, "best");
}

TEST_F(Tuning, ARaceOnACardThatStaysSharedIsNotStoredAndTheUserIsTold) {
  race.contenders = {contender("good", 2e-4), contender("best", 1e-4)};
  device.busy_waits = 1000;
  std::vector<std::string> notices;
  set_listener({.notice = [&](const std::string& text) { notices.push_back(text); }});
  Tuner(device, 100).run(race);
  set_listener({});
  EXPECT_THAT(notices, testing::ElementsAre(HasSubstr("another process is using the GPU")));
  EXPECT_FALSE(Tuner(device, 100).cached(race.key));
}

TEST(SpotCheckError, ANanOrInfinityIsAMismatchUnlessTheReferenceHasItToo) {
  const auto error = [](float actual, float expected) {
    return spot_check_error({Tensor::of<float>({2}, {1, actual})},
                            {Tensor::of<float>({2}, {1, expected})});
  };
  EXPECT_EQ(error(NAN, 0), HUGE_VAL);
  EXPECT_EQ(error(INFINITY, 1), HUGE_VAL);
  EXPECT_EQ(error(INFINITY, -INFINITY), HUGE_VAL);
  EXPECT_EQ(error(1, INFINITY), HUGE_VAL);
  EXPECT_EQ(error(NAN, NAN), 0);
  EXPECT_EQ(error(-INFINITY, -INFINITY), 0);
  EXPECT_EQ(error(2, NAN), 2);
}

TEST_F(Tuning, IfNoneWorksTheLastResortRunsOrTheErrorSaysWhy) {
  race.contenders = {broken()};
  EXPECT_THAT([&] { Tuner(device, 100).run(race); },
              testing::ThrowsMessage<DeviceError>(
                  "no candidate works for Conv stem (broken: no such engine)"));
  race.last_resort = contender("last", 1);
  EXPECT_EQ(Tuner(device, 100).run(race).winner, "last");
}

}  // namespace
}  // namespace netlap
