// Memory stays flat over many steps and many shapes. Each test prints what it measured. A GPU tells
// only how much of all its memory is free, so nothing else may use it meanwhile.
#include <gtest/gtest.h>
#include <malloc.h>
#include <unistd.h>

#include <fstream>
#include <functional>

#include "models/model.h"
#include "models/onnx/writer.h"
#include "models/train/trainer.h"
#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

constexpr int64_t kChannels = 8;

/// A convolution, a product and a softmax over images whose channels come last. Images of as many
/// pixels so share their generated kernels, and 1,000 shapes need only 120 compilations of each.
Network convolution_and_product() {
  const auto images = [](const char* name) {
    return Signature{name, DType::F32, {{{{}, "n"}, {{}, "h"}, {{}, "w"}, {kChannels, ""}}}};
  };
  onnx::Writer w("long");
  const auto weight = [&](const char* name, const Shape& shape) {
    return w.initializer(name, random_uniform({DType::F32, shape}, shape.size(), -0.2, 0.2));
  };
  std::string x = w.node("Transpose", "in", {w.input(images("x"))}, {{"perm", Shape{0, 3, 1, 2}}});
  x = w.node("Conv", "conv", {x, weight("filters", {kChannels, kChannels, 3, 3})},
             {{"pads", Shape{1, 1, 1, 1}}});
  x = w.node("Transpose", "out", {x}, {{"perm", Shape{0, 2, 3, 1}}});
  x = w.node("MatMul", "product", {x, weight("matrix", {kChannels, kChannels})});
  w.output(w.node("Softmax", "softmax", {x}), images("y"));
  return std::move(w).finish();
}

/// Shapes 0 to 999 differ. Each quarter of them has small ones and large.
Tensor images_numbered(int number) {
  const int digits = (999 + 373 * number) % 1000;
  return random_uniform(
      {DType::F32, {1 + digits / 100, 1 + digits / 10 % 10, 1 + digits % 10, kChannels}}, number);
}

/// In MiB.
struct Usage {
  double heap = 0;
  double resident = 0;
  double device = 0;

  static Usage of(Device& device) {
    const auto mebibytes = [](auto bytes) { return static_cast<double>(bytes) / (1 << 20); };
    const struct mallinfo2 heap = mallinfo2();
    int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    const bool is_gpu = device.info().kind != DeviceKind::Cpu;
    return {mebibytes(heap.uordblks + heap.hblkhd), mebibytes(pages * sysconf(_SC_PAGESIZE)),
            is_gpu ? mebibytes(device.info().memory_bytes - device.free_bytes()) : 0};
  }
};

class LongRuns : public test::OnEveryDevice {
 protected:
  Model model() const { return {convolution_and_product(), backend(), {.tune = false}}; }

  Trainer trainer() const {
    return {convolution_and_product(),
            {.loss = {Loss::Kind::Mse}, .optimizer = {Optimizer::Kind::Adam}},
            backend(),
            {.tune = false}};
  }

  /// The first quarter fills the caches; what the rest adds must be within `mebibytes`.
  void expect_flat(int steps, double mebibytes, const std::function<void(int)>& step) const {
    const Stopwatch watch;
    std::vector<Usage> quarters;
    for (int done = 0; done < steps;) {
      step(done);
      if (++done % (steps / 4) != 0) continue;
      const Usage& now = quarters.emplace_back(Usage::of(backend()->device()));
      fmt::print("{:>6} in {:5.1f} s: heap {:.2f}, resident {:.2f}, device {:.2f} MiB\n", done,
                 watch.seconds(), now.heap, now.resident, now.device);
    }
    EXPECT_LE(quarters.back().heap - quarters.front().heap, mebibytes);
    EXPECT_LE(quarters.back().device - quarters.front().device, mebibytes);
    // The allocator takes and returns pages in bulk.
    EXPECT_LE(quarters.back().resident - quarters.front().resident, mebibytes + 4);
  }

  /// NVIDIA's libraries load a kernel when a shape first needs it, and keep it.
  static double allowance_for_shapes() { return GetParam() == "gpu" ? 32 : 0.25; }
};

TEST_P(LongRuns, TenThousandInferenceSteps) {
  Model inferring = model();
  const Tensor x = random_uniform({DType::F32, {2, 4, 4, kChannels}}, 1);
  expect_flat(10'000, 0.1, [&](int) { inferring.run({{"x", x}}); });
}

TEST_P(LongRuns, TenThousandTrainingSteps) {
  Trainer training = trainer();
  const Tensor x = random_uniform({DType::F32, {2, 4, 4, kChannels}}, 1);
  expect_flat(10'000, 0.1, [&](int) { training.step({{"x", x}, {kTarget, x}}); });
}

TEST_P(LongRuns, AThousandInferenceShapes) {
  Model inferring = model();
  expect_flat(1000, allowance_for_shapes(),
              [&](int number) { inferring.run({{"x", images_numbered(number)}}); });
}

TEST_P(LongRuns, AThousandTrainingShapes) {
  Trainer training = trainer();
  expect_flat(1000, allowance_for_shapes(), [&](int number) {
    const Tensor x = images_numbered(number);
    training.step({{"x", x}, {kTarget, x}});
  });
}

INSTANTIATE_TEST_SUITE_P(, LongRuns, testing::Values("cpu", "gpu"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace netlap
