#include "tools/explain/findings.h"

#include <gmock/gmock.h>

#include <functional>

#include "tools/explain/cliffs.h"
#include "tools/explain/curves.h"
#include "tools/explain/kernel_symptoms.h"
#include "tools/explain/layers.h"
#include "tools/explain/symptoms.h"
#include "tools/explain/warnings.h"

namespace netlap {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

View nhwc(const Shape& shape) { return View::dense({DType::F16, shape}, channels_last(4)); }

/// A made-up card, and one convolution that runs at half its peak rate.
ProfileRecord healthy() {
  return {.device = {.kind = DeviceKind::Cuda,
                     .compute_capability = 90,
                     .bytes_per_second = 1e12,
                     .fp32_flops = 1e13,
                     .tf32_flops = 5e13,
                     .fp16_flops = 1e14},
          .ops = {OpRecord{{.info = {.op = "Conv",
                                     .origin = Origin(Source{"conv"}),
                                     .engine = "fast",
                                     .tensor_cores = true,
                                     .math = Math::Fp16,
                                     .flops = 1e11,
                                     .bytes = 100'000'000},
                            .inputs = {nhwc({8, 64, 8, 8}), nhwc({32, 64, 3, 3})},
                            .outputs = {nhwc({8, 32, 8, 8})},
                            .seconds = 2e-3}}}};
}

OpRecord small_op(const std::string& name, double seconds) {
  return {{.info = {.op = "Pointwise", .origin = Origin(Source{name})}, .seconds = seconds}};
}

OpRecord copy_op(double seconds) {
  OpRecord copy = small_op("conv", seconds);
  copy.info.op = "Copy";
  copy.inputs = {nhwc({8, 128, 8, 8}).sliced({0, 0, 0, 0}, {1, 2, 1, 1}, {8, 64, 8, 8})};
  copy.outputs = {nhwc({8, 64, 8, 8})};
  copy.info.note = "Slice \"even\" leaves gaps";
  return copy;
}

void leave_tensor_cores(OpRecord& op, Math math) {
  op.info.tensor_cores = false;
  op.info.math = math;
  op.seconds = 2e-2;
}

struct Case {
  const char* kind;  ///< empty if there must be no finding
  const char* words;
  std::function<void(ProfileRecord&, OpRecord&)> change;
};

TEST(Findings, EachFaultGetsItsOwnAndNearMissesNone) {
  const Case cases[] = {
      {"", "healthy", [](auto&, auto&) {}},
      {"on-cpu", "on the CPU", [](auto&, auto& op) { op.info.on_host = true, op.seconds = 1; }},
      {"off-tensor-cores", "tf32", [](auto&, auto& op) { leave_tensor_cores(op, Math::Fp32); }},
      {"", "FP32 was asked for",
       [](auto& record, auto& op) {
         leave_tensor_cores(op, Math::Fp32);
         record.settings["precision"] = "fp32";
       }},
      {"", "memory is the limit",
       [](auto&, auto& op) {
         leave_tensor_cores(op, Math::Fp32);
         op.info.bytes = 15'000'000'000;
       }},
      {"off-tensor-cores", "--tensor-ops off",
       [](auto& record, auto& op) {
         leave_tensor_cores(op, Math::Fp16);
         record.settings["tensor-ops"] = "off";
       }},
      {"unaligned-channels", "33 filters",
       [](auto&, auto& op) { op.outputs = {nhwc({8, 33, 8, 8})}, op.seconds = 6e-3; }},
      {"", "an image's channels",
       [](auto&, auto& op) { op.inputs[0] = nhwc({8, 3, 8, 8}), op.seconds = 6e-3; }},
      {"forced-copy", "Slice \"even\"",
       [](auto& record, auto&) { record.ops.push_back(copy_op(1e-3)); }},
      {"", "a cheap copy", [](auto& record, auto&) { record.ops.push_back(copy_op(5e-5)); }},
      {"", "the copy of a Scatter's data",
       [](auto& record, auto&) {
         record.ops.push_back(copy_op(1e-3));
         record.ops.back().info.note = "Scatter overwrites its operand";
         record.ops.back().info.bytes = 3'000'000'000;
       }},
      {"strided-operand", "--contiguity auto",
       [](auto&, auto& op) { op.inputs[0] = copy_op(0).inputs[0], op.seconds = 1; }},
      {"sequential", "time steps",
       [](auto&, auto& op) { op.info.op = "Recurrent", op.seconds = 5e-2; }},
      {"far-from-roofline", "2.0%", [](auto&, auto& op) { op.seconds = 5e-2; }},
      {"hidden-transforms",
       "converts its layout in kernels of their own (nchwToNhwcKernel), which take 40%",
       [](auto& record, auto& op) {
         op.kernels = {"void cudnn::engines_precompiled::nchwToNhwcKernel<__half>(int)", "fprop"};
         record.timeline = {{0, op.kernels[0], 0, 8e-4}, {0, op.kernels[1], 8e-4, 2e-3}};
       }},
      {"unaligned-channels", "pads its channels",
       [](auto&, auto& op) {
         op.outputs = {nhwc({8, 33, 8, 8})};
         op.kernels = {"nhwcAddPaddingKernel", "fprop"};
         op.seconds = 6e-3;
       }},
      {"fallback-kernel", "implicit_convolve_sgemm is cuDNN's fallback",
       [](auto&, auto& op) {
         op.kernels = {"void implicit_convolve_sgemm<__half>()"}, op.seconds = 6e-3;
       }},
      {"fallback-kernel", "one element at a time",
       [](auto&, auto& op) { op.kernels = {"cutlass_80_f16_align1"}, op.seconds = 6e-3; }},
      {"", "sixteen elements at a time",
       [](auto&, auto& op) { op.kernels = {"cutlass_80_i8_align16"}, op.seconds = 6e-3; }},
      {"fallback-kernel", "each of the 64 groups has 1",
       [](auto&, auto& op) {
         op.inputs[1] = nhwc({64, 1, 7, 7});
         op.kernels = {"sm80_xmma_fprop_implicit_gemm_indexed_f16f16_tilesize128x32x32_stage4"};
         op.seconds = 6e-3;
       }},
      {"wide-type", "FP64", [](auto&, auto& op) { op.inputs[0].dtype = DType::F64; }},
      // 512 pixels by 32 filters are four such tiles.
      {"partial-wave", "2 waves on 3 multiprocessors, of which the last has only 1",
       [](auto& record, auto& op) {
         op.kernels = {"sm90_xmma_fprop_implicit_gemm_f16f16_tilesize128x32x32_g1"};
         record.device.multiprocessors = 3;
       }},
      {"", "full waves",
       [](auto& record, auto& op) {
         op.kernels = {"sm90_xmma_fprop_implicit_gemm_f16f16_tilesize128x32x32_g1"};
         record.device.multiprocessors = 2;
       }},
      {"launch-bound", "50 launches",
       [](auto& record, auto&) { record.ops.assign(50, small_op("a", 3e-6)); }},
      {"slow-candidate", "--pin conv=best",
       [](auto&, auto& op) {
         op.info.engine_choice = {"", "fast", {{"fast", 2e-3}, {"best", 1.2e-3}}};
       }},
      {"", "the faster candidate was wrong",
       [](auto&, auto& op) {
         op.info.engine_choice = {
             "", "fast", {{"fast", 2e-3}, {"best", 1e-3, 0, true, true, "wrong"}}};
       }},
  };
  for (const auto& [kind, words, change] : cases) {
    SCOPED_TRACE(words);
    ProfileRecord record = healthy();
    change(record, record.ops[0]);
    const std::vector<Finding> found = find_problems(record);
    ASSERT_EQ(found.size(), *kind ? 1U : 0U);
    if (found.empty()) continue;
    EXPECT_EQ(found[0].kind, kind);
    EXPECT_THAT(found[0].cause + found[0].remedy, HasSubstr(words));
    EXPECT_LE(found[0].saving_seconds, found[0].seconds);
  }
}

TEST(Findings, AlikeOnesMergeAndTheLargestComesFirst) {
  ProfileRecord record = healthy();
  record.ops[0].info.engine_choice = {"", "fast", {{"fast", 2e-3}, {"best", 1.5e-3}}};
  record.ops.insert(record.ops.end(), {copy_op(3e-4), copy_op(4e-4)});
  const std::vector<Finding> found = find_problems(record);
  ASSERT_EQ(found.size(), 2U);
  EXPECT_THAT(found[0].rows, testing::ElementsAre(2, 1));
  EXPECT_DOUBLE_EQ(found[0].saving_seconds, 7e-4);
  EXPECT_DOUBLE_EQ(found[1].saving_seconds, 5e-4);
  EXPECT_TRUE(found[1].measured);
}

TEST(Warnings, NameWhatMakesTimingsUntrustworthy) {
  ProfileRecord record = healthy();
  record.step = {2.1e-3, 2e-3};
  EXPECT_THAT(warnings_of(record), IsEmpty());
  record.step = {4e-3, 3.9e-3};
  EXPECT_THAT(warnings_of(record), testing::ElementsAre(HasSubstr("add up to 50% of the step")));
  record.step = {2e-3, 1e-3};
  EXPECT_THAT(warnings_of(record),
              testing::ElementsAre(HasSubstr("2.0 times as long as the fastest")));
}

TEST(Cliffs, AJumpThatDidNotShowAgainIsNone) {
  Curve curve{.points = {{1, {1e-3, 1e-3}}, {2, {2e-3, 2e-3}}, {3, {4e-3, 4e-3}}},
              .unconfirmed = {1}};
  curve.mark_cliffs();
  ASSERT_EQ(curve.cliffs.size(), 1U);
  EXPECT_EQ(curve.cliffs[0].after, 2U);
}

// Recorded on an H100 (ResNet-50) and an H200 (by bench/stories.py), less the fields not read here.
ProfileRecord recorded(const std::string& name) {
  return load_record("tests/tools/recorded/" + name + ".json");
}

TEST(Recorded, ProfilesGetTheirFindingsAndHealthyOnesNone) {
  const std::array<const char*, 3> cases[] = {
      {"resnet50_batch_256", "", ""},
      {"tuned", "", ""},
      {"gemm", "", ""},
      {"gemm_off_tensor_cores", "off-tensor-cores", "--tensor-ops off"},
      {"resnet50_batch_1", "launch-bound", "50 of its 61 launches"},
      {"pinned", "slow-candidate", "was timed at 78.6 us"},
      {"slice_copied", "forced-copy", "Slice \"even_channels\""},
      {"slice_in_place", "strided-operand", "in place"},
  };
  for (const auto& [name, kind, words] : cases) {
    const std::vector<Finding> found = find_problems(recorded(name));
    ASSERT_EQ(found.size(), *kind ? 1U : 0U) << name;
    if (found.empty()) continue;
    EXPECT_EQ(found[0].kind, kind);
    EXPECT_THAT(found[0].cause, HasSubstr(words));
  }
}

TEST(Recorded, ComparisonsSayWhy) {
  const auto why = [](const char* before, const char* after) {
    return match_layers(recorded(before), recorded(after)).at(0).why;
  };
  EXPECT_EQ(why("gemm_off_tensor_cores", "gemm"), "now on the tensor cores");
  EXPECT_EQ(why("slice_copied", "slice_in_place"), "reads a strided view in place");
  EXPECT_THAT(why("tuned", "pinned"), HasSubstr("runs as cudnn eng45"));
}

TEST(Recorded, KernelNamesLoseTheirBoilerplate) {
  EXPECT_THAT(kernel_names(recorded("tuned").ops[0]),
              testing::MatchesRegex("sm90_xmma_[a-z0-9_]*_g1"));
  EXPECT_THAT(kernel_names(recorded("pinned").ops[0]),
              testing::MatchesRegex("cutlass_tensorop_[a-z0-9_]*"));
}

TEST(Recorded, CublasTilesAreReadAsTransposed) {
  const ProfileRecord bert = load_record("tests/release_1/gpu-profile.json");
  // 4096 tokens by 2304 columns, on nvjet_sm90_hsh_192x128.
  const std::optional<Waves> waves = waves_of(
      *std::ranges::find(bert.ops, "MatMul", [](auto& op) { return op.info.op; }), bert.device);
  ASSERT_TRUE(waves);
  EXPECT_EQ(waves->tiles, 32 * 12);
  EXPECT_EQ(waves->tile_columns, 192);
  EXPECT_EQ(waves->count(), 3);
}

TEST(Findings, ABatchThatSharesItsWeightsIsTiledAsOneMatrix) {
  OpRecord op = small_op("dense", 1e-5);
  op.info.op = "MatMul";
  op.info.engine = "cublaslt";
  op.kernels = {"nvjet_sm90_hsh_256x96_64x5"};
  op.inputs = {View::row_major({DType::F16, {32, 128, 3072}}),
               View::row_major({DType::F16, {3072, 768}})};
  op.outputs = {View::row_major({DType::F16, {32, 128, 768}})};
  const DeviceInfo card{.multiprocessors = 132};
  EXPECT_EQ(waves_of(op, card).value_or(Waves()).tiles, 43 * 3);
  op.inputs[1] = View::row_major({DType::F16, {32, 3072, 768}});
  EXPECT_EQ(waves_of(op, card).value_or(Waves()).tiles, 32 * 2 * 3);
}

TEST(Findings, TheCopiesOfAWinningRewriteAreNoFault) {
  ProfileRecord record = healthy();
  record.ops.push_back(copy_op(1e-3));
  record.ops.back().info.bytes = 500'000'000;
  Choice& region = record.ops.back().info.region_choice;
  region = {"", "direct", {{"direct", 3e-3}, {"space-to-batch", 4e-3}}};
  EXPECT_EQ(find_problems(record).size(), 1U);
  region = {"", "space-to-batch", {{"direct", 4e-3}, {"space-to-batch", 3e-3}}};
  EXPECT_THAT(find_problems(record), IsEmpty());
}

TEST(Recorded, TheCliffsAroundThirtyThreeFilters) {
  const Json sweep = Json::load("tests/tools/recorded/filters_sweep.json");
  std::vector<int64_t> filters;
  std::vector<Timing> curve;
  for (const Json& point : sweep["points"].items()) {
    if (point["curve"].text() != "tune off") continue;
    filters.push_back(point["value"].integer());
    curve.push_back(
        {point["median"].number() / 1e3, point["min"].number() / 1e3, point["flops"].number()});
  }
  std::vector<int64_t> found;
  for (const Cliff& cliff : find_cliffs(curve)) found.push_back(filters[cliff.after]);
  EXPECT_THAT(found, testing::ElementsAre(32, 33, 40));
}

TEST(MatchLayers, LayersThatOneSideFusesShareARow) {
  ProfileRecord apart = healthy();
  apart.ops.push_back(small_op("relu", 1e-3));
  ProfileRecord fused = healthy();
  Origin& origin = fused.ops[0].info.origin;
  origin = origin.merged(apart.ops[1].info.origin);
  const std::vector<LayerChange> changes = match_layers(apart, fused);
  ASSERT_EQ(changes.size(), 1U);
  EXPECT_DOUBLE_EQ(changes[0].saved_seconds(), 1e-3);
  EXPECT_EQ(changes[0].why, "1 launch in place of 2");
  EXPECT_EQ(match_layers(fused, apart).size(), 1U);
  EXPECT_THAT(mismatches(apart, fused), IsEmpty());
}

}  // namespace
}  // namespace netlap
