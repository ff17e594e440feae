// Products and activations that ONNX Runtime joins when it optimises a graph, and its early
// versions of standard operators.
#include <algorithm>

#include "models/onnx/contrib/composer.h"
#include "models/onnx/contrib/contrib.h"

namespace netlap::onnx {
namespace {

Expr tanh_gelu(const Expr& x) { return x.apply("Gelu", {{"approximate", "tanh"}}); }

Items gelu(Builder& b, const Site& op) {
  const Composer c(b, op, 1);
  return results({c[0].apply("Gelu")});
}

Items bias_gelu(Builder& b, const Site& op) {
  const Composer c(b, op, 2);
  return results({(c[0] + c[1]).apply("Gelu")});
}

Items fast_gelu(Builder& b, const Site& op) {
  const Composer c(b, op, 2);
  return results({tanh_gelu(c[0] + c.optional(1))});
}

Items quick_gelu(Builder& b, const Site& op) {
  const Composer c(b, op, 1, {"alpha"});
  return results({c[0] * (c[0] * op.number("alpha", 1.702F)).apply("Sigmoid")});
}

Items gemm_fast_gelu(Builder& b, const Site& op) {
  const Composer c(b, op, 3);
  return results({tanh_gelu(call("MatMul", {c[0], c[1]}) + c.optional(2))});
}

Items bias_split_gelu(Builder& b, const Site& op) {
  const Composer c(b, op, 2);
  const Exprs halves = call_all("Split", {c[0] + c[1]}, 2, {{"axis", -1}, {"num_outputs", 2}});
  return results({halves[0] * halves[1].apply("Gelu")});
}

Items bias_add(Builder& b, const Site& op) {
  const Composer c(b, op, 3);
  return results({c[0] + c[1] + c[2]});
}

Items gated_add(Builder& b, const Site& op) {
  const Composer c(b, op, 3);
  return results({c[0] + c[1] * c[2]});
}

Items bias_dropout(Builder& b, const Site& op) {
  const Composer c(b, op, 5, {"seed"});
  const Exprs dropped = call_all("Dropout", {c[0] + c[1], c.optional(3), c.optional(4)}, 2);
  return results({dropped[0] + c.optional(2), dropped[1]});
}

/// The softmax is over all axes from `axis` on. `is_inner_broadcast` repeats what the shapes say.
Items bias_softmax(Builder& b, const Site& op) {
  const Composer c(b, op, 2, {"axis", "is_inner_broadcast"});
  return op.call("Softmax", (c[0] + c[1]).item(), {{"axis", op.integer("axis", 1)}}, 1, 11);
}

/// The operator that the attribute "activation" names, if there is one.
Expr activated(const Site& op, const Expr& x, Attributes parameters) {
  if (op.text("activation", "").empty()) return x;
  const std::string name(
      op.choice("activation", {"Relu", "Celu", "Clip", "Elu", "HardSigmoid", "HardSwish",
                               "LeakyRelu", "ParametricSoftplus", "ScaledTanh", "Selu", "Sigmoid",
                               "Softmax", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"}));
  if (name != "Clip") return x.apply(name, std::move(parameters));
  const std::vector<double> bounds = op.numbers("activation_params");
  if (bounds.size() != 2) fail("Clip needs 2 activation_params, but has {}", bounds.size());
  return call("Clip", {x, bounds[0], bounds[1]});
}

/// The activation's attributes, from a list or from the node's own with a prefix.
Attributes activation_parameters(const Site& op) {
  constexpr std::string_view kPrefix = "activation_";
  Attributes parameters;
  for (const auto& [name, value] : op.attributes()) {
    if (name.starts_with(kPrefix)) parameters[name.substr(kPrefix.size())] = value;
  }
  parameters.erase("params");
  const std::vector<double> listed = op.numbers("activation_params");
  if (!listed.empty()) parameters["alpha"] = listed[0];
  if (listed.size() > 1) parameters["beta"] = listed[1];
  return parameters;
}

enum class Layout : uint8_t { ChannelsFirst, ImagesLast, WeightsLastToo };

template <Layout kLayout>
Items fused_conv(Builder& b, const Site& op) {
  const Composer c(b, op, 4,
                   {"activation", "activation_params", "auto_pad", "dilations", "group",
                    "kernel_shape", "pads", "strides"});
  const bool is_last = kLayout != Layout::ChannelsFirst;
  const Expr weight = kLayout == Layout::WeightsLastToo ? c[1].channels_first() : c[1];
  Expr y = call("Conv", {is_last ? c[0].channels_first() : c[0], weight, c.optional(2)},
                c.attributes_but({"activation", "activation_params"}));
  if (op.has(3)) y = y + (is_last ? c[3].channels_first() : c[3]);
  y = activated(op, y, activation_parameters(op));
  return results({is_last ? y.channels_last() : y});
}

Items channels_last_max_pool(Builder& b, const Site& op) {
  const Composer c(b, op, 1,
                   {"auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "strides"});
  return results({c[0].channels_first().apply("MaxPool", op.attributes()).channels_last()});
}

Items fused_gemm(Builder& b, const Site& op) {
  const Composer c(b, op, 3,
                   {"activation", "activation_alpha", "activation_beta", "activation_gamma",
                    "alpha", "beta", "transA", "transB"});
  const Expr y = call("Gemm", {c.ranked(0, 2, 2), c[1], c.optional(2)}, op.attributes());
  return results({activated(op, y, activation_parameters(op))});
}

Items fused_matmul(Builder& b, const Site& op) {
  const Composer c(b, op, 2,
                   {"activation", "activation_alpha", "activation_axis", "activation_beta",
                    "activation_gamma", "alpha", "transA", "transB", "transBatchA", "transBatchB"});
  const auto arranged = [&](const Expr& x, const std::string& side) {
    if (x.rank() < 2) return x;
    Axes order = all_axes(x.rank());
    // The first axis is then that of the rows, and the batch lies between it and the last.
    if (op.flag("transBatch" + side))
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    if (op.flag("trans" + side)) std::swap(order.end()[-2], order.back());
    return x.transpose(order);
  };
  const Expr y = call("MatMul", {arranged(c[0], "A"), arranged(c[1], "B")}) * op.number("alpha", 1);
  return results({activated(op, y, activation_parameters(op))});
}

/// Scales multiply, and the sums are in FP32.
Items gemm_float8(Builder& b, const Site& op) {
  const Composer c(b, op, 6, {"activation", "alpha", "beta", "dtype", "transA", "transB"});
  c.refuse_input(5, "scaleY");
  const auto real = [&](size_t input) {
    const Expr x = c.ranked(input, 2, 2);
    if (!op.has(input + 3)) return x.cast(DType::F32);
    return call("DequantizeLinear", {x, c[input + 3]});
  };
  Attributes attributes = op.attributes();
  attributes.try_emplace("beta", 0.0);
  Expr y = call("Gemm", {real(0), real(1), op.has(2) ? c[2].cast(DType::F32) : Expr()}, attributes);
  const std::string_view activation = op.choice("activation", {"NONE", "RELU", "GELU"});
  if (activation != "NONE") y = activation == "RELU" ? y.apply("Relu") : tanh_gelu(y);
  return results({y.cast(op.dtype("dtype", DType::F32))});
}

/// The standard's operator of the same name, as it was when the standard took it in.
template <int kOpset>
Items as_standard(Builder& /*b*/, const Site& op) {
  return op.call(op.name(), op.items(), op.attributes(), op.output_count(), kOpset);
}

Items range(Builder& b, const Site& op) {
  const Composer c(b, op, 3);
  return results({call("Range", {c[0], c[1], op.has(2) ? Operand(c[2]) : Operand(1)})});
}

Items expand_dims(Builder& b, const Site& op) {
  const Composer c(b, op, 2);
  return results({c[0].unsqueeze({op.known_integer(1)})});
}

}  // namespace

Operators contrib_fused_operators() {
  return {
      composed("com.microsoft.BiasAdd", bias_add),
      composed("com.microsoft.BiasDropout", bias_dropout, {3}),
      composed("com.microsoft.BiasGelu", bias_gelu),
      composed("com.microsoft.BiasSoftmax", bias_softmax),
      composed("com.microsoft.BiasSplitGelu", bias_split_gelu),
      composed("com.microsoft.DequantizeLinear", as_standard<21>, {1}),
      composed("com.microsoft.ExpandDims", expand_dims),
      composed("com.microsoft.FastGelu", fast_gelu),
      composed("com.microsoft.FusedConv", fused_conv<Layout::ChannelsFirst>),
      composed("com.microsoft.FusedGemm", fused_gemm),
      composed("com.microsoft.FusedMatMul", fused_matmul),
      composed("com.microsoft.FusedMatMulActivation", fused_matmul),
      composed("com.microsoft.GatedAdd", gated_add),
      composed("com.microsoft.GatherND", as_standard<11>),
      composed("com.microsoft.Gelu", gelu),
      composed("com.microsoft.GemmFastGelu", gemm_fast_gelu),
      composed("com.microsoft.GemmFloat8", gemm_float8, {3, 4}),
      composed("com.microsoft.GridSample", as_standard<16>),
      composed("com.microsoft.NhwcConv", fused_conv<Layout::WeightsLastToo>),
      composed("com.microsoft.NhwcFusedConv", fused_conv<Layout::ImagesLast>),
      composed("com.microsoft.NhwcMaxPool", channels_last_max_pool),
      composed("com.microsoft.QuantizeLinear", as_standard<21>, {1}),
      composed("com.microsoft.QuickGelu", quick_gelu),
      composed("com.microsoft.Range", range),
      composed("com.microsoft.TransposeMatMul", fused_matmul),
      composed("com.microsoft.Trilu", as_standard<14>),
  };
}

}  // namespace netlap::onnx
