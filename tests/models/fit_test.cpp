// What a run saves when its device fails. tests/python/test_lost_work.py has the other endings.
#include "models/train/fit.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include "models/data/array_dataset.h"
#include "models/onnx/training_mode.h"
#include "models/onnx/writer.h"
#include "ops/launch/backend.h"
#include "runtime/base/text.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

/// A backend whose device refuses to start a step, and may then refuse copies too.
class Failing : public Backend, private Device {
 public:
  explicit Failing(std::shared_ptr<Backend> real) : real_(std::move(real)) {}

  Device& device() override { return *this; }
  std::vector<Engine> engines(const Call& call) override { return real_->engines(call); }

  bool refuses_steps = false;
  bool refuses_copies = false;

 private:
  struct Guarded : Recording {
    Guarded(const bool& flag, std::unique_ptr<Recording> recording)
        : refuses(flag), real(std::move(recording)) {}
    void run() override {
      if (refuses) fail_device("the launch failed");
      real->run();
    }
    double time(int steps) override { return real->time(steps); }
    Timeline trace(int steps) override { return real->trace(steps); }

    const bool& refuses;
    std::unique_ptr<Recording> real;
  };

  const DeviceInfo& info() const override { return real_->device().info(); }
  int64_t free_bytes() override { return real_->device().free_bytes(); }
  Memory allocate(int64_t bytes) override { return real_->device().allocate(bytes); }
  Memory allocate_pinned(int64_t bytes) override { return real_->device().allocate_pinned(bytes); }
  void copy(void* to, const void* from, int64_t bytes) override {
    if (refuses_copies) fail_device("the context is lost");
    real_->device().copy(to, from, bytes);
  }
  void fill(void* to, uint8_t byte, int64_t bytes) override {
    real_->device().fill(to, byte, bytes);
  }
  void synchronize() override { real_->device().synchronize(); }
  std::unique_ptr<Recording> record(std::vector<BoundLaunch> launches) override {
    return std::make_unique<Guarded>(refuses_steps, real_->device().record(std::move(launches)));
  }

  std::shared_ptr<Backend> real_;
};

/// A convolution, whose weights are packed in another order, and a batch norm in training mode.
Network small_network() {
  onnx::Writer w("small");
  const auto stored = [&](const char* name, const Shape& shape) {
    return w.initializer(name, random_uniform({DType::F32, shape}, name[0], 0.5, 1));
  };
  std::string x = w.input({"x", DType::F32, {{{{}, "n"}, {2, ""}, {3, ""}, {3, ""}}}});
  x = w.node("Conv", "conv", {x, stored("w", {2, 2, 2, 2})});
  x = w.node("BatchNormalization", "norm",
             {x, stored("s", {2}), stored("b", {2}), stored("m", {2}), stored("v", {2})},
             {{"training_mode", int64_t{1}}}, 3)[0];
  w.output(x, {"y", DType::F32});
  return std::move(w).finish();
}

class Fit : public test::OnEveryDevice {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  Trainer trainer_on(std::shared_ptr<Backend> device) const {
    return {small_network(),
            {.loss = {Loss::Kind::Mse}, .optimizer = {Optimizer::Kind::Adam}, .loss_scale = 16},
            std::move(device),
            {.precision = Precision::Fp16, .tune = false, .deterministic = true}};
  }

  /// Four batches, of which the third fails.
  FitResult fit_until_failure(bool loses_memory) const {
    const auto failing = std::make_shared<Failing>(backend());
    Trainer trainer = trainer_on(failing);
    FitOptions options{.batches = 4, .checkpoint_folder = folder_};
    options.on_batch = [&, done = 0](const StepResult&) mutable {
      failing->refuses_steps = ++done == 2;
      failing->refuses_copies = failing->refuses_steps && loses_memory;
    };
    return fit(trainer, order_, std::nullopt, options);
  }

  const fs::path folder_ = fs::temp_directory_path() / fmt::format("netlap-fit-{}", getpid());
  const BatchOrder order_{
      make_array_dataset({{"x", random_uniform({DType::F32, {8, 2, 3, 3}}, 1)},
                          {kTarget, random_uniform({DType::F32, {8, 2, 2, 2}}, 2)}},
                         small_network().inputs(), "data"),
      {.size = 2}};
};

TEST_P(Fit, ResumesAfterADeviceFaultWithTheSameBits) {
  const FitResult failed = fit_until_failure(false);
  EXPECT_THROW(std::rethrow_exception(failed.error), DeviceError);
  EXPECT_EQ(failed.checkpoint_folder, folder_);

  Trainer resumed = trainer_on(backend());
  int batches = 0;
  FitOptions options{.batches = 4, .checkpoint_folder = folder_, .resume = true};
  options.on_batch = [&](const StepResult&) { ++batches; };
  EXPECT_TRUE(fit(resumed, order_, std::nullopt, options).finished);
  EXPECT_EQ(batches, 2);
  Trainer alone = trainer_on(backend());
  fit(alone, order_, std::nullopt, {.batches = 4, .checkpoint_folder = folder_ / "none"});
  for (const auto& [name, value] : alone.state()) {
    EXPECT_EQ(relative_error(resumed.state().at(name), value), 0) << name;
  }

  resumed.save(folder_ / "trained.onnx");
  const Network saved = Network::load(folder_ / "trained.onnx");
  for (const auto& [name, value] : alone.network().initializers()) {
    EXPECT_EQ(relative_error(saved.initializers().at(name), value), 0) << name;
  }
  EXPECT_FALSE(onnx::is_in_training_mode(saved.document()));
  EXPECT_FALSE(onnx::is_in_training_mode(alone.network().document()));
  EXPECT_TRUE(onnx::is_in_training_mode(alone.network(SavedMode::Keep).document()));
}

TEST_P(Fit, SavesNothingOfADeviceThatCannotBeRead) {
  const FitResult failed = fit_until_failure(true);
  EXPECT_THROW(std::rethrow_exception(failed.error), DeviceError);
  EXPECT_EQ(failed.checkpoint_folder, "");
  EXPECT_FALSE(fs::exists(folder_));
}

NETLAP_ON_EVERY_DEVICE(Fit);

}  // namespace
}  // namespace netlap
