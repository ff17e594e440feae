// Batches that a GPU prepares, against those of the CPU alone.
#include "models/data/loader.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include "models/data/array_dataset.h"
#include "models/data/default_workers.h"
#include "models/data/image_folder.h"
#include "runtime/base/file.h"
#include "runtime/base/text.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"
#include "tests/support/emulated_gpu.h"
#include "tests/support/emulated_side_queue.h"
#include "tests/support/image_files.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;
using test::jpeg_of;
using test::photo;

class Folder {
 public:
  Folder() = default;
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { fs::remove_all(path_); }

  const fs::path& path() const { return path_; }
  void add(const std::string& name, const std::string& content) const {
    fs::create_directories((path_ / name).parent_path());
    write_file(path_ / name, content);
  }

 private:
  fs::path path_ = testing::TempDir() + "netlap-loader-" + std::to_string(getpid());
};

Signature input_of(DType dtype, const Shape& image) {
  Signature input{"x", dtype, std::vector<Dimension>(1)};
  for (const int64_t size : image) input.shape->emplace_back().size = size;
  return input;
}

class DeviceLoader : public testing::TestWithParam<std::string> {
 protected:
  static constexpr int kPlainFiles = 12;
  /// Relative L2 errors. With the same decoder, only the order of the sums differs.
  static constexpr double kResampling = 1e-5;
  static constexpr double kNvjpeg = 0.02;

  void SetUp() override {
    backend_ = is_real() ? test::gpu() : test::with_side_queues(test::emulated_gpu());
    if (!backend_) GTEST_SKIP() << test::why_no_gpu();
  }

  static bool is_real() { return GetParam() == "gpu"; }

  /// A few more than `kPlainFiles` are of kinds that only the CPU reads, or are damaged.
  BatchOrder images(const Signature& input, const Batching& batching) const {
    for (int i = 0; i < kPlainFiles; ++i) {
      folder_.add(fmt::format("{}/{}.jpg", i % 2, i),
                  jpeg_of(photo(40 + 3 * i, 71 - 2 * i, i), {1 + i % 2, 1 + i % 4 / 3}));
    }
    const Tensor image = photo(48, 40);
    folder_.add("0/grey.jpg", jpeg_of(image, {.channels = 1}));
    folder_.add("0/inks.jpg", jpeg_of(image, {.channels = 4}));
    folder_.add("0/progressive.jpg", jpeg_of(image, {.progressive = true}));
    folder_.add("0/turned.jpg", jpeg_of(image, {.orientation = 6}));
    folder_.add("1/small.png", test::png_of(photo(9, 7)));
    folder_.add("1/large.png", test::png_of(photo(150, 200)));
    folder_.add("1/cut.jpg", jpeg_of(image).substr(0, 900));
    folder_.add("1/empty.jpg", "");
    return {open_image_folder(folder_.path(), {"0", "1"}, input, 0, {}), batching};
  }

  Tensor fetched(const Tensor& tensor) const {
    Tensor copy(tensor.type());
    backend_->device().copy(copy.data(), tensor.data(), tensor.bytes());
    backend_->device().synchronize();
    return copy;
  }

  /// Returns how many samples the GPU decoded.
  int64_t expect_as_on_cpu(const BatchOrder& order, JpegDecoding decoding, int64_t epochs,
                           double tolerance) const {
    Loader loader(order, *backend_, {3, decoding});
    Loader reference(order, backend_->device(), 1);
    int64_t decoded = 0;
    for (int64_t i = 0; i < epochs * order.batches_an_epoch(); ++i) {
      const Batch& batch = loader.next();
      const Batch& expected = reference.next();
      decoded += batch.decoded_on_gpu;
      EXPECT_EQ(batch.samples, expected.samples);
      const auto reasons = [](const Batch& of) {
        return join(of.unreadable, "\n", [](const auto& sample) { return sample.reason; });
      };
      EXPECT_EQ(reasons(batch), reasons(expected));
      EXPECT_EQ(batch_types(batch.tensors), batch_types(expected.tensors));
      for (const auto& [name, tensor] : expected.tensors) {
        const Tensor found = fetched(batch.tensors.at(name));
        for (int64_t row = 0; row < tensor.shape()[0]; ++row) {
          EXPECT_LE(relative_error(row_of(found, row), row_of(tensor, row)),
                    name == "x" ? tolerance : 0)
              << name << " in batch " << i << ", row " << row;
        }
      }
    }
    return decoded;
  }

 private:
  Folder folder_;
  std::shared_ptr<Backend> backend_;
};

TEST_P(DeviceLoader, ResamplesAsTheCpuDoes) {
  const auto expect = [&](const Signature& input, const Batching& batching, double tolerance) {
    EXPECT_EQ(expect_as_on_cpu(images(input, batching), JpegDecoding::Cpu, 2, tolerance), 0);
  };
  expect(input_of(DType::F32, {3, 26, 30}), {.size = 8}, kResampling);
  expect(input_of(DType::F32, {3, 26, 30}), {.size = 8, .fixed_size = true, .augment = false},
         kResampling);
  // A value on the boundary between two that the type holds may be rounded to either.
  expect(input_of(DType::F16, {26, 30, 3}), {.size = 20}, 1e-4);
  expect(input_of(DType::U8, {1, 26, 30}), {.size = 20}, 1e-3);
}

TEST_P(DeviceLoader, DecodesThePlainFilesAndLeavesTheOthersToTheCpu) {
  const BatchOrder order = images(input_of(DType::F32, {3, 26, 30}), {.size = 8});
  EXPECT_EQ(expect_as_on_cpu(order, JpegDecoding::Gpu, 2, is_real() ? kNvjpeg : kResampling),
            2 * kPlainFiles);
}

TEST_P(DeviceLoader, GivesTheGpuNoFileInWhichTheCpuFoundDamage) {
  const BatchOrder order = images(input_of(DType::F32, {3, 26, 30}), {.size = 8});
  const std::string file = jpeg_of(photo(64, 64));
  // Its markers are all in place, so only decoding it shows the gap.
  write_file(order.data().name_of(0), file.substr(0, 800) + file.substr(file.size() - 99));
  EXPECT_THROW(order.data().sample(0, {}), InputError);
  const double tolerance = is_real() ? kNvjpeg : kResampling;
  EXPECT_EQ(expect_as_on_cpu(order, JpegDecoding::Gpu, 2, tolerance), 2 * (kPlainFiles - 1));
  EXPECT_LE(expect_as_on_cpu(order, JpegDecoding::Shared, 6, tolerance), 6 * (kPlainFiles - 1));
}

TEST_P(DeviceLoader, DecodesLargeBatchesAsTheCpuDoes) {
  constexpr int kFiles = 320;
  const Folder folder;
  for (int i = 0; i < kFiles; ++i) {
    folder.add(fmt::format("0/{}.jpg", i),
               jpeg_of(photo(40 + i % 31, 71 - i % 23, i), {1 + i % 2, 1 + i % 4 / 3}));
  }
  const BatchOrder order(
      open_image_folder(folder.path(), {"0"}, input_of(DType::F32, {3, 26, 30}), 0, {}),
      {.size = kFiles});
  EXPECT_EQ(expect_as_on_cpu(order, JpegDecoding::Gpu, 1, is_real() ? kNvjpeg : kResampling),
            kFiles);
}

TEST_P(DeviceLoader, UploadsLargeArrays) {
  const auto data = make_array_dataset({{"x", random_uniform({DType::F32, {7, 100'000}}, 1)},
                                        {kTarget, random_uniform({DType::I64, {7}}, 2, 0, 9)}},
                                       {{"x"}}, "data");
  expect_as_on_cpu({data, {.size = 3}}, JpegDecoding::Shared, 2, 0);
  expect_as_on_cpu({data, {.size = 3, .fixed_size = true}}, JpegDecoding::Shared, 2, 0);
}

INSTANTIATE_TEST_SUITE_P(, DeviceLoader, testing::Values("emulated", "gpu"),
                         [](const auto& device) { return device.param; });

TEST(LaneSchedule, ASlowLaneRestsForLongerEachTime) {
  LaneSchedule schedule(2);
  for (int job = 0; job < 2; ++job) {
    EXPECT_FALSE(schedule.is_resting(1, 0)) << "a first job says nothing";
    schedule.note_job(0, 128, 0.08, 0);
    schedule.note_job(1, 64, 0.19, 0);
  }
  EXPECT_FALSE(schedule.is_resting(0, 0));
  EXPECT_TRUE(schedule.is_resting(1, 7));
  EXPECT_FALSE(schedule.is_resting(1, 8));
  schedule.note_job(1, 64, 0.19, 10);
  EXPECT_TRUE(schedule.is_resting(1, 25));
  schedule.note_late(30);
  EXPECT_TRUE(schedule.is_resting(0, 37));
  EXPECT_FALSE(schedule.is_resting(0, 38));
}

TEST(Workers, KeepWithinTheQuotaOfAnyGroupAbove) {
  const Folder root;
  const int unlimited = available_cores(root.path());
  if (unlimited < 2) GTEST_SKIP() << "there is only one core";
  root.add("proc/self/cgroup", "0::/jobs/mine\n");
  root.add("sys/fs/cgroup/jobs/mine/cpu.max", "max 100000\n");
  root.add("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  root.add("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(available_cores(root.path()), unlimited);
  root.add("sys/fs/cgroup/jobs/cpu.max", "50000 100000\n");
  EXPECT_EQ(available_cores(root.path()), 1);
  root.add("sys/fs/cgroup/jobs/cpu.max", "150000 100000\n");
  EXPECT_EQ(available_cores(root.path()), 2);
  root.add("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
  EXPECT_EQ(available_cores(root.path()), 1);
}

}  // namespace
}  // namespace netlap
