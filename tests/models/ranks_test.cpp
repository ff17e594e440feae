#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "graph/compiler.h"
#include "models/builtin/resnet.h"
#include "models/data/batch_order.h"
#include "models/train/step_graph.h"
#include "ops/launch/collectives.h"
#include "tests/support/described_gpus.h"
#include "tests/support/emulated_gpu.h"

namespace netlap {
namespace {

/// Each sample's bucket is its number modulo the buckets.
class Numbers final : public Dataset {
 public:
  Numbers(int64_t size, int buckets) : size_(size), buckets_(buckets) {}

  int64_t size() const override { return size_; }
  int bucket_count() const override { return buckets_; }
  int bucket_of(int64_t index) const override { return static_cast<int>(index % buckets_); }
  BatchTypes sample_types(int bucket) const override { return {{"x", {DType::F32, {9 - bucket}}}}; }
  NamedTensors sample(int64_t, std::optional<uint64_t>) const override { return {}; }

 private:
  int64_t size_;
  int buckets_;
};

void expect_one_ranks_batches(const std::shared_ptr<Dataset>& data, bool fixed_size, int ranks) {
  BatchOrder whole(data, {.size = int64_t{3} * ranks, .fixed_size = fixed_size});
  for (int64_t position = 0; position < 2 * whole.batches_an_epoch(); ++position) {
    std::vector<int64_t> taken;
    for (int rank = 0; rank < ranks; ++rank) {
      BatchOrder share(data, {.size = 3, .fixed_size = fixed_size, .rank = rank, .ranks = ranks});
      ASSERT_EQ(share.batches_an_epoch(), whole.batches_an_epoch());
      const BatchRecipe recipe = share.at(position);
      EXPECT_LE(std::ssize(recipe.samples), recipe.types.at("x").shape[0]);
      EXPECT_LE(recipe.types.at("x").shape[0], share.largest_types().at("x").shape[0]);
      taken.insert(taken.end(), recipe.samples.begin(), recipe.samples.end());
    }
    EXPECT_THAT(taken, testing::UnorderedElementsAreArray(whole.at(position).samples));
  }
}

TEST(Ranks, ShareEachBatchOfOneRankWithNoSampleLostOrRepeated) {
  for (int64_t size = 2; size <= 26; ++size) {
    for (const int ranks : {2, 3, 8}) {
      for (const int buckets : {1, 2}) {
        expect_one_ranks_batches(std::make_shared<Numbers>(size, buckets), false, ranks);
        expect_one_ranks_batches(std::make_shared<Numbers>(size, buckets), true, ranks);
      }
    }
  }
}

/// For each launch, whether it has to wait for `launch`.
std::vector<bool> waiting_for(const Program& program, int launch) {
  std::vector<bool> waits(program.launches.size());
  for (size_t i = launch + 1; i < waits.size(); ++i) {
    waits[i] = std::ranges::any_of(program.launches[i].after, [&](int earlier) {
      return earlier == launch || waits[earlier];
    });
  }
  return waits;
}

std::vector<int64_t> collective_bytes(const Program& program) {
  std::vector<int64_t> bytes;
  for (const Launch& launch : program.launches) {
    if (launch.info.op == "AllReduce") bytes.push_back(launch.inputs[0].view.type().bytes());
  }
  return bytes;
}

TEST(Ranks, ResNet50SumsItsGradientsBesideTheBackwardPass) {
  const std::shared_ptr<Backend> backend = test::emulated_gpu();
  const ProcessGroup ranks({}, backend->device(), [&] { return open_communicator(*backend, {}); },
                           {});
  const CompileOptions options{.precision = Precision::Fp16};
  StepWriter writer(resnet50(0), {}, options, test::h100(), &ranks);
  const auto outline = [&](const BatchTypes& batch) {
    return Compiler(backend, options).outline(writer.write(batch, Purpose::Training).graph);
  };
  const auto images = [](int64_t count) -> BatchTypes {
    return {{"input", {DType::F32, {count, 3, 224, 224}}}, {kTarget, {DType::I64, {count}}}};
  };
  const Program program = outline(images(256));
  const std::vector<int64_t> bytes = collective_bytes(program);
  // 25.50 million weights in FP16, and 53,120 of the norms in FP32.
  EXPECT_NEAR(std::reduce(bytes.begin(), bytes.end()), 2 * 25.504e6 + 4 * 53120, 1e4);
  EXPECT_LE(std::ranges::max(bytes), 25 << 20);
  EXPECT_EQ(collective_bytes(outline(images(3))), bytes);
  const Program idle = outline({});
  EXPECT_EQ(collective_bytes(idle), bytes);
  EXPECT_LE(idle.resident_bytes(), program.resident_bytes());

  int64_t bytes_beside_backward = 0;
  for (int i = 0; i < std::ssize(program.launches); ++i) {
    const Launch& launch = program.launches[i];
    if (launch.info.op != "AllReduce" || launch.info.origin.phase() != Phase::Update) continue;
    const std::vector<bool> waits = waiting_for(program, i);
    int beside = 0;
    for (size_t later = i + 1; later < waits.size(); ++later) {
      const Origin& origin = program.launches[later].info.origin;
      if (origin.phase() != Phase::Backward) continue;
      EXPECT_FALSE(waits[later]) << origin.label() << " waits for " << launch.info.origin.label();
      ++beside;
    }
    if (beside >= 50) bytes_beside_backward += launch.inputs[0].view.type().bytes();
  }
  EXPECT_GT(bytes_beside_backward, 49e6);
}

}  // namespace
}  // namespace netlap
