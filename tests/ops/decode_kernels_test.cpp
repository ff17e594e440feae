// The kernels for a decoder's step: products with few rows, and attention with few queries.
#include <cmath>

#include "graph/ir/builder.h"
#include "ops/primitives/attention.h"
#include "ops/primitives/matmul.h"
#include "runtime/tensor/random.h"
#include "tests/support/devices.h"

namespace netlap {
namespace {

struct Pinned {
  std::string engine;
  Graph graph;
  double tolerance = 0;

  CompileOptions options() const { return {.tune = false, .pins = {{"node", engine}}}; }
};

class DecodeKernels : public test::OnEveryDevice {
 protected:
  void expect_all_match(const std::vector<Pinned>& cases) {
    // The emulation then has all the kernels, and starts the host's compiler only once.
    for (const Pinned& one : cases) {
      const Program program = compile(one.graph, one.options());
      const auto is_ours = [&](const Launch& launch) { return launch.info.engine == one.engine; };
      EXPECT_EQ(std::ranges::count_if(program.launches, is_ours), 1) << one.engine;
    }
    for (const Pinned& one : cases) {
      SCOPED_TRACE(to_string(one.graph));
      expect_matches_interpreter(one.graph, one.tolerance, one.options());
    }
  }
};

struct ProductCase {
  DType dtype = DType::F16;
  int64_t rows = 1;
  int64_t depth = 0;
  int64_t columns = 0;
  Epilogue epilogue;
  bool transposed = false;
  bool gated = false;  ///< a tail that the kernel must take in
};

Pinned product(std::string engine, const ProductCase& p) {
  Builder b;
  const auto input = [&](const char* name, Shape shape) {
    return b.input(name, {p.dtype, std::move(shape)});
  };
  Values in = {input("a", {p.rows, p.depth}),
               p.transposed ? b.swap_axes(input("b", {p.columns, p.depth}), 0, 1)
                            : b.constant(random_uniform({p.dtype, {p.depth, p.columns}}, 1))};
  if (p.epilogue.bias) in.push_back(input("bias", {p.columns}));
  if (p.epilogue.residual) in.push_back(input("residual", {p.rows, p.columns}));
  b.set_origin(Origin({"node", "MatMul"}));
  Value y = b.emit(MatMul{p.epilogue}, in);
  b.set_origin({});
  if (p.gated) y = b.mul(b.apply(Fn::Gelu, {y}), input("gate", {p.rows, p.columns}));
  b.output("y", y);
  const double tolerance = p.dtype == DType::F32 ? 1e-5 : p.dtype == DType::F16 ? 1e-3 : 1e-2;
  return {std::move(engine), std::move(b).finish(), tolerance};
}

TEST_P(DecodeKernels, ProductsMatchTheInterpreter) {
  expect_all_match({
      product("gemv-16", {DType::F16, 1, 200, 24, {.bias = true}, false, true}),
      product("gemv-8", {DType::BF16, 3, 64, 16, {true, true, Fn::Relu}}),
      product("gemv-16", {DType::F32, 2, 4104, 24, {.residual = true}, false, true}),
      product("gemv-8", {DType::F16, 4, 328, 24, {.bias = true}, true}),
      product("gemv-64", {DType::F16, 1, 72, 9224}),
  });
}

/// The bias hides the first half of the keys, and in the first sequence all of them.
Pinned attention(std::string engine, DType dtype, const Shape& q, int64_t keys, int64_t value_size,
                 bool biased) {
  Builder b;
  Values in = {b.input("q", {dtype, q}),
               b.swap_axes(b.input("k", {dtype, {q[0], keys, q[1], q[3]}}), 1, 2),
               b.input("v", {dtype, {q[0], q[1], keys, value_size}})};
  if (biased) {
    const Shape shape = {q[0], 1, q[2], keys};
    const Value is_hidden = b.apply(
        Fn::Or,
        {b.less(b.iota(shape, 3), static_cast<double>(keys) / 2), b.less(b.iota(shape, 0), 1.0)});
    in.push_back(b.where(is_hidden, -HUGE_VAL, b.input("bias", {dtype, shape})));
  }
  b.set_origin(Origin({"node", "Attention"}));
  b.output("y", b.emit(Attention{.scale = 0.7, .biased = biased}, in));
  return {std::move(engine), std::move(b).finish(), dtype == DType::F16 ? 2e-3 : 2e-2};
}

TEST_P(DecodeKernels, AttentionMatchesTheInterpreter) {
  expect_all_match({
      attention("decode", DType::F16, {2, 2, 1, 64}, 300, 64, true),
      attention("decode", DType::BF16, {1, 3, 2, 24}, 5, 40, false),
      attention("decode-split", DType::F16, {2, 1, 1, 40}, 333, 8, true),
      attention("decode-split", DType::F16, {1, 2, 1, 256}, 130, 256, false),
  });
}

INSTANTIATE_TEST_SUITE_P(, DecodeKernels, testing::Values("emulated", "gpu"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace netlap
