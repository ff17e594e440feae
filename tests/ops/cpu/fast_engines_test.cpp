// Every fast CPU engine, on every instruction set of this machine, against the plain one.
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <limits>

#include "ops/cpu/cpu_backend.h"
#include "ops/cpu/simd.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/pool.h"
#include "runtime/base/thread_pool.h"
#include "runtime/tensor/random.h"

namespace netlap::cpu {
namespace {

/// NaNs, so that reading what nothing wrote shows.
Tensor poisoned(const TensorType& type) {
  const Tensor tensor(type);
  std::memset(tensor.data(), 0xff, tensor.bytes());
  return tensor;
}

std::vector<Tensor> run(const Engine& engine, const Call& call, const std::vector<Tensor>& inputs) {
  const std::shared_ptr<Kernel> kernel = engine.instantiate();
  constexpr int64_t kGuard = 64;
  const Tensor workspace = poisoned({DType::U8, {kernel->workspace_bytes() + kGuard}});
  KernelArgs args{.workspace = workspace.data()};
  for (const Tensor& input : inputs) args.inputs.push_back(input.data());
  std::vector<Tensor> outputs;
  for (const View& view : call.outputs) {
    outputs.push_back(poisoned(view.type()));
    args.outputs.push_back(outputs.back().data());
  }
  kernel->prepare(args);
  kernel->launch(args);
  for (const uint8_t byte : workspace.values<uint8_t>().last(kGuard)) EXPECT_EQ(byte, 0xff);
  return outputs;
}

Call call_of(const Op& op, const std::vector<View>& inputs, const Axes& output_order) {
  Call call{op, inputs};
  std::vector<TensorType> types;
  for (const View& view : inputs) types.push_back(view.type());
  for (const TensorType& type : op.infer(types)) {
    call.outputs.push_back(View::dense(type, output_order));
  }
  return call;
}

std::vector<Tensor> inputs_for(const Call& call) {
  std::vector<Tensor> inputs;
  for (const View& view : call.inputs) {
    const bool real = is_float(view.dtype);
    inputs.push_back(
        random_uniform({view.dtype, {view.end()}}, inputs.size() + 1, real ? -1 : 0, real ? 1 : 4));
  }
  return inputs;
}

void expect_engines_match_plain(Call call) {
  SCOPED_TRACE(to_string(call));
  const std::vector<Tensor> inputs = inputs_for(call);
  ASSERT_TRUE(engines(call).back().plain);
  ASSERT_FALSE(engines(call).front().plain);
  const std::vector<Tensor> expected = run(engines(call).back(), call, inputs);
  const DType dtype = call.outputs[0].dtype;
  const double tolerance = dtype == DType::F64 ? 1e-14 : dtype == DType::F32 ? 2e-6 : 1e-3;
  for (const bool constant : {false, true}) {
    call.constant = {false, constant};
    for (const Engine& engine : engines(call)) {
      if (engine.plain) continue;
      const std::vector<Tensor> actual = run(engine, call, inputs);
      for (size_t i = 0; i < actual.size(); ++i) {
        EXPECT_LE(relative_error(actual[i], expected[i]), tolerance)
            << engine.name << (constant ? ", constant weights" : "") << ", output " << i;
      }
    }
  }
}

const std::vector<std::pair<DType, bool>> kTypesAndChannelsLast = {
    {DType::F32, true}, {DType::F32, false}, {DType::F64, true}, {DType::F16, true}};

struct ConvCase {
  Shape x;
  Shape w;
  Window window;
  Epilogue epilogue;
};

const ConvCase kConvs[] = {
    {{2, 3, 15, 17}, {16, 3, 7, 7}, {{2, 2}, {1, 1}, {3, 3}, {3, 3}}, {true, false, Fn::Relu}},
    {{1, 48, 5, 5}, {80, 48, 3, 3}, Window::plain(2, 1), {true, true, Fn::Relu}},
    {{2, 5, 15, 15}, {21, 5, 3, 3}, Window::plain(2, 1), {true, true, Fn::Gelu}},
    {{1, 16, 9, 8}, {32, 16, 1, 1}, {{2, 2}, {1, 1}, {0, 0}, {0, 0}}, {false, true, Fn::Tanh}},
    {{2, 12, 31}, {18, 4, 5}, {{3}, {2}, {4}, {1}}, {true}},
    {{1, 4, 40}, {6, 4, 3}, {{4}, {6}, {9}, {13}}},
    {{1, 1, 400}, {33, 1, 10}, {{5}, {1}, {0}, {0}}},
    {{1, 4, 5, 6, 7}, {6, 2, 2, 3, 2}, {{1, 2, 3}, {2, 1, 1}, {0, 1, 2}, {1, 0, 2}}},
    {{2, 95, 9, 9}, {95, 1, 3, 3}, {{2, 1}, {1, 2}, {1, 2}, {1, 2}}, {true, true, Fn::Relu}},
    {{1, 7, 200}, {7, 1, 70}, Window::plain(1, 3), {true}},
    {{1, 6, 8, 8}, {12, 1, 3, 3}, Window::plain(2, 1), {true}},
    {{1, 1, 1, 1}, {1, 1, 1, 1}, Window::plain(2)},
};

TEST(FastEngines, ConvolutionsAndTheirGradients) {
  for (const auto& [x_shape, w_shape, window, epilogue] : kConvs) {
    for (const auto& [dtype, last] : kTypesAndChannelsLast) {
      const Axes order = last ? channels_last(window.rank() + 2) : all_axes(window.rank() + 2);
      const int64_t groups = x_shape[1] / w_shape[1];
      const View x = View::dense({dtype, x_shape}, order);
      const View w = View::dense({dtype, w_shape}, order);
      const View y = call_of(Conv{window, groups}, {x, w}, order).outputs[0];
      std::vector<View> inputs = {x, w};
      if (epilogue.bias) inputs.push_back(View::row_major({dtype, {w_shape[0]}}));
      if (epilogue.residual) inputs.push_back(y);
      expect_engines_match_plain(call_of(Conv{window, groups, epilogue}, inputs, order));
      expect_engines_match_plain(call_of(ConvGradInput{window, groups, x_shape}, {y, w}, order));
      expect_engines_match_plain(call_of(ConvGradWeight{window, groups, w_shape}, {x, y}, order));
    }
  }
}

/// Row-major, or with the last two axes swapped in memory.
View matrices(DType dtype, const Shape& shape, bool transposed) {
  Axes order = all_axes(std::ssize(shape));
  if (transposed) std::swap(order.back(), order[order.size() - 2]);
  return View::dense({dtype, shape}, order);
}

TEST(FastEngines, MatrixProducts) {
  const std::pair<Shape, Shape> cases[] = {{{1, 800}, {800, 70}},
                                           {{200, 9}, {9, 64}},
                                           {{7, 5}, {5, 600}},
                                           {{13, 1}, {1, 1}},
                                           {{3, 4, 6}, {6, 17}},
                                           {{2, 3, 11, 8}, {2, 3, 8, 32}},
                                           {{2, 3, 1, 67}, {2, 3, 67, 603}},
                                           {{3, 1, 1}, {3, 1, 9}},
                                           {{2, 1, 530}, {2, 530, 1}}};
  for (const auto& [a, b] : cases) {
    for (const DType dtype : {DType::F32, DType::F64, DType::BF16}) {
      for (const int flips : {0, 1, 2, 3}) {
        std::vector<View> inputs = {matrices(dtype, a, (flips & 1) != 0),
                                    matrices(dtype, b, (flips & 2) != 0)};
        const Axes order = all_axes(std::ssize(a));
        const Call bare = call_of(MatMul{}, inputs, order);
        expect_engines_match_plain(bare);
        inputs.insert(inputs.end(), {View::row_major({dtype, {b.back()}}), bare.outputs[0]});
        expect_engines_match_plain(call_of(MatMul{{true, true, Fn::Gelu}}, inputs, order));
      }
    }
  }
}

TEST(FastEngines, PoolsAndTheirGradients) {
  const std::tuple<Shape, Shape, Window> cases[] = {
      {{2, 70, 9, 10}, {3, 3}, {{2, 2}, {1, 1}, {1, 1}, {1, 1}}},
      {{3, 5, 20}, {4}, {{3}, {2}, {3}, {0}}},
      {{1, 3, 4, 5, 6}, {2, 2, 3}, {{1, 2, 1}, {1, 1, 2}, {1, 0, 0}, {0, 1, 2}}}};
  for (const auto& [shape, kernel, window] : cases) {
    for (const auto& [dtype, last] : kTypesAndChannelsLast) {
      const Axes order = last ? channels_last(window.rank() + 2) : all_axes(window.rank() + 2);
      const View x = View::dense({dtype, shape}, order);
      expect_engines_match_plain(call_of(Pool{Pool::Kind::Max, kernel, window}, {x}, order));
      for (const Pool& pool : {Pool{Pool::Kind::Average, kernel, window},
                               Pool{Pool::Kind::Max, kernel, window, true}}) {
        const Call forward = call_of(pool, {x}, order);
        expect_engines_match_plain(forward);
        expect_engines_match_plain(call_of(PoolGrad{pool, shape}, forward.outputs, order));
      }
    }
  }
}

TEST(FastEngines, GiveTheSameBitsOnAnyNumberOfThreads) {
  const Axes order = channels_last(4);
  const View x = View::dense({DType::F32, {2, 64, 20, 20}}, order);
  const View w = View::dense({DType::F32, {150, 64, 3, 3}}, order);
  const Call call = call_of(Conv{Window::plain(2, 1)}, {x, w}, order);
  const int threads = thread_count();
  set_thread_count(1);
  const Tensor alone = run(engines(call).front(), call, inputs_for(call))[0];
  set_thread_count(5);
  const Tensor together = run(engines(call).front(), call, inputs_for(call))[0];
  set_thread_count(threads);
  EXPECT_EQ(std::memcmp(alone.data(), together.data(), alone.bytes()), 0);
}

TEST(VectorFunctions, AMaximumFindsItsPeakOrANanAnywhereInARun) {
  constexpr int64_t kCount = 37;
  for (const InstructionSet* set : instruction_sets()) {
    for (int64_t at = 0; at < kCount; ++at) {
      for (const float peak : {-1.F, NAN}) {
        std::vector<float> run(kCount, -2);
        run[at] = peak;
        for (const bool rows : {true, false}) {
          double total = -INFINITY;
          set->maximum(run.data(), rows ? Tile{1, kCount} : Tile{kCount, 1}, rows, &total);
          EXPECT_TRUE(std::isnan(peak) ? std::isnan(total) : total == peak) << set->name << at;
        }
      }
    }
  }
}

TEST(VectorFunctions, MatchTheDoublePrecisionOnesToTheEndsOfTheirRanges) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::vector<float> x = {0,    1e-30F, -1e-6F, 88.6F,      -87,       100,  -100,
                          1e9F, -1e9F,  NAN,    -kInfinity, kInfinity, 88.8F};
  for (int i = -1200; i <= 1200; ++i) x.push_back(static_cast<float>(i) / 100);
  const std::vector<float> y(x.rbegin(), x.rend());
  const std::vector<double> wide_x(x.begin(), x.end());
  const std::vector<double> wide_y(y.begin(), y.end());
  for (const Fn fn : {Fn::Relu, Fn::Exp, Fn::Tanh, Fn::Erf, Fn::Sigmoid, Fn::Gelu, Fn::GeluTanh,
                      Fn::Add, Fn::Sub, Fn::Mul, Fn::Div, Fn::Min, Fn::Max}) {
    std::vector<double> exact(x.size());
    applier(fn, DType::F64, DType::F64)({wide_x.data(), wide_y.data()}, exact.data(),
                                        std::ssize(x));
    // GELU's left tail is a difference of nearly equal numbers.
    const double floor = fn == Fn::Gelu || fn == Fn::GeluTanh ? 1e-6 : 1.2e-38;
    for (const InstructionSet* set : instruction_sets()) {
      std::vector<float> actual(x.size());
      set->applier(fn)({x.data(), y.data()}, actual.data(), std::ssize(x));
      for (size_t i = 0; i < x.size(); ++i) {
        const auto expected = static_cast<float>(exact[i]);
        if (actual[i] == expected || (std::isnan(actual[i]) && std::isnan(expected))) continue;
        ASSERT_TRUE(std::isfinite(expected)) << info_of(fn).name << " of " << x[i];
        ASSERT_NEAR(actual[i], expected, floor + 1e-6 * std::fabs(expected))
            << info_of(fn).name << " of " << x[i] << " with " << set->name;
      }
    }
  }
}

}  // namespace
}  // namespace netlap::cpu
