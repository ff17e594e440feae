#include "tests/support/attention_cases.h"

#include <limits>

#include "graph/ir/builder.h"
#include "ops/primitives/attention.h"

namespace netlap::test {
namespace {

struct Sizes {
  int64_t batch, heads, queries, keys, depth, value_depth;
};

Case attention_case(std::string name, Attention op, DType dtype, const Sizes& n,
                    bool with_bias_gradient = false, bool pads_keys = false) {
  Builder b;
  const auto input = [&](DType type, const Shape& shape) {
    return b.input(std::to_string(b.graph().inputs.size()), {type, shape});
  };
  const auto by_head = [&](int64_t length, int64_t size) {
    return b.swap_axes(input(dtype, {n.batch, length, n.heads, size}), 1, 2);
  };
  const Value both = by_head(n.keys, n.depth + n.value_depth);
  Values inputs = {by_head(n.queries, n.depth), b.slice(both, 3, 0, n.depth),
                   b.slice(both, 3, n.depth, n.value_depth)};
  if (pads_keys) {
    // The first sequence has no keys, and each further one has more.
    const Shape shape = {n.batch, 1, 1, n.keys};
    const Value lengths = b.mul(b.iota(shape, 0), static_cast<double>(ceil_div(n.keys, n.batch)));
    inputs.push_back(b.where(b.less(b.iota(shape, 3), lengths), input(dtype, shape),
                             -std::numeric_limits<double>::infinity()));
  } else if (op.biased) {
    // The first query sees nothing, and the next ones nothing in the first tiles.
    const Shape shape = {op.dropout ? n.batch : 1, op.dropout ? 1 : n.heads, n.queries, n.keys};
    const Value hidden = b.less_equal(b.add(b.iota(shape, 2), b.iota(shape, 3)), n.keys - 1.0);
    inputs.push_back(
        b.where(hidden, -std::numeric_limits<double>::infinity(), input(dtype, shape)));
  }
  if (op.dropout) {
    inputs.push_back(b.less(-0.5, input(DType::F32, {n.batch, n.heads, n.queries, n.keys})));
    op.kept_scale = 4.0 / 3;
  }
  op.scale = 0.5;
  op.with_statistics = true;
  const Value dy = by_head(n.queries, n.value_depth);
  b.set_origin(Origin({"attention", "Attention"}));
  const Values forward = b.emit_all(op, inputs);
  inputs.insert(inputs.end(), {forward[0], forward[1], dy});
  for (const Value gradient : b.emit_all(AttentionGrad{op, with_bias_gradient}, inputs))
    b.output("", gradient);
  b.output("", forward[0]);
  return {.name = std::move(name),
          .graph = std::move(b).finish(),
          .tolerance = dtype == DType::F16 ? 3e-3 : 2e-2};
}

}  // namespace

std::vector<Case> attention_cases() {
  const Attention masked{.biased = true, .dropout = true};
  return {
      attention_case("plain", {}, DType::F16, {1, 2, 133, 230, 24, 16}),
      attention_case("causal", {.causal = true}, DType::BF16, {1, 1, 200, 290, 16, 16}),
      attention_case("biased", {.biased = true}, DType::F16, {2, 2, 130, 72, 8, 8}, true),
      attention_case("dropout", masked, DType::F16, {2, 1, 131, 141, 12, 5}, true),
      attention_case("padded", masked, DType::F16, {3, 1, 135, 203, 16, 8}, true, true),
      attention_case("wide_heads", {.dropout = true}, DType::F16, {1, 1, 70, 99, 80, 128}),
      attention_case("one_query", {}, DType::F16, {3, 1, 1, 20, 64, 64}),
      attention_case("many_heads", masked, DType::F16, {24, 12, 150, 150, 64, 64}, true),
      attention_case("many_padded", masked, DType::BF16, {24, 12, 197, 197, 64, 64}, false, true),
      attention_case("many_rows", {.causal = true}, DType::F16, {4, 12, 700, 600, 64, 64}),
      attention_case("many_wide", {.biased = true}, DType::BF16, {10, 8, 300, 523, 128, 128})};
}

}  // namespace netlap::test
