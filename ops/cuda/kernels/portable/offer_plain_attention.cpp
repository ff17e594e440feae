// The reference for fused attention and its gradient, and the kernel of HiddenRowsGrad.
#include <algorithm>
#include <bit>

#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/primitives/attention.h"
#include "runtime/measure/spot_check.h"

namespace netlap::cuda {
namespace {

// As in attention.cuh.
constexpr int64_t kThreads = 256;
constexpr int64_t kWidth = 8;
constexpr int64_t kKeysPerTeam = 4;

/// The types and head sizes for which there are fused kernels to check.
bool is_supported(const Call& call) {
  const auto fits = [](const View& x) {
    return x.shape[3] % kWidth == 0 && x.shape[3] <= 32 * kWidth;
  };
  return is_16_bit_float(call.inputs[0].dtype) && fits(call.inputs[0]) && fits(call.inputs[2]);
}

/// Writes a stage that calls the teams of attention.cuh.
class Writer {
 public:
  Writer(const Call& call, const Attention& op, bool spot_check)
      : call_(call), q_(call.inputs[0].shape), v_(call.inputs[2].shape), spot_check_(spot_check) {
    team_ = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(q_[3], v_[3]) / kWidth));
    code_.line("using namespace netlap::attention;");
    code_.line("using T = {};", name_of(call.inputs[0].dtype));
    code_.line("constexpr Problem kProblem{{{}, {}, {}, {}, {}, {}, {}, {}}};", q_[1], q_[2], v_[2],
               q_[3], v_[3], team_, op.causal, heads_in_group(call));
    code_.line("Operands<T> in{{{}, {}}};", float_text(op.scale), float_text(op.kept_scale));
    bind({"q", "k", "v"});
    if (op.biased) bind({"bias"});
    if (op.dropout) bind({"keep"});
  }

  /// Names the next inputs of the call. An empty name skips one.
  void bind(std::initializer_list<std::string_view> members) {
    for (const std::string_view member : members) {
      const std::string text = strided_text(fmt::format("in{}", bound_), call_.inputs[bound_]);
      if (!member.empty()) code_.line("in.{} = {};", member, text);
      ++bound_;
    }
  }

  /// Adds blocks in which teams call `function` for the rows of the `outputs`.
  void compute(std::string_view function, const std::vector<size_t>& outputs) {
    const int64_t rows = call_.outputs[outputs[0]].shape[2];
    const int64_t rows_per_team = function == "key_gradients" ? kKeysPerTeam : 1;
    const int64_t first = blocks_;
    blocks_ += q_[0] * q_[1] * ceil_div(rows, kThreads / team_ * rows_per_team);
    code_.open("if (blockIdx.x < {}U)", blocks_);
    code_.line("Team<T, kProblem, {}>(in, blockIdx.x - {}U, {}, {}).{}({});",
               call_.op.as<HiddenRowsGrad>() != nullptr, first, rows, rows_per_team, function,
               join(outputs, ", ", [&](size_t output) { return result_text(output); }));
    code_.line("return;");
    code_.close();
  }

  Stage finish(std::string name) const {
    return {std::move(name), code_.text(), blocks_, kThreads, {"attention.cuh"}};
  }

 private:
  std::string result_text(size_t output) const {
    const View& view = call_.outputs[output];
    const std::string strided = strided_text(fmt::format("out{}", output), view);
    if (!spot_check_) return fmt::format("{{{}, 1, {}, 0}}", strided, SpotCheck::span_of(view));
    const SpotCheck spots(SpotCheck::span_of(view));
    return fmt::format("{{{}, {}, {}, {}}}", strided, SpotCheck::kRuns, spots.run,
                       spots.last_start);
  }

  const Call& call_;
  const Shape& q_;
  const Shape& v_;
  bool spot_check_;
  int64_t team_ = 1;
  size_t bound_ = 0;
  int64_t blocks_ = 0;
  Code code_;
};

Stage reference_stage(const Call& call, const Attention& op, bool spot_check) {
  Writer writer(call, op, spot_check);
  if (call.op.as<Attention>()) {
    writer.compute("forward",
                   op.with_statistics ? std::vector<size_t>{0, 1} : std::vector<size_t>{0});
    return writer.finish("netlap_plain_attention");
  }
  writer.bind({"y", "statistics", "dy"});
  const bool with_bias = call.op.as<AttentionGrad>()->with_bias_gradient;
  writer.compute("query_gradient", with_bias ? std::vector<size_t>{0, 3} : std::vector<size_t>{0});
  writer.compute("key_gradients", {1, 2});
  return writer.finish("netlap_plain_attention_gradient");
}

Stage hidden_rows_stage(const Call& call, const HiddenRowsGrad& op) {
  Writer writer(call, op.attention, false);
  writer.bind({"y", "statistics", "dy", "hidden_rows", ""});
  if (op.masked) writer.bind({"mask"});
  writer.compute(op.of_keys ? "key_gradients" : "query_gradient", {0});
  return writer.finish("netlap_hidden_rows_gradient");
}

}  // namespace

void offer_plain_attention(const Call& call, const Target& /*target*/,
                           std::vector<OwnKernel>& kernels) {
  if (const auto* op = call.op.as<HiddenRowsGrad>(); op && is_supported(call)) {
    kernels.push_back({.name = "plain", .stages = {hidden_rows_stage(call, *op)}, .plain = true});
  }
  const Attention* op = plain_attention_of(call);
  if (!op || !is_supported(call)) return;
  kernels.push_back({.name = "plain",
                     .stages = {reference_stage(call, *op, false)},
                     .plain = true,
                     .spot_check = reference_stage(call, *op, true)});
}

}  // namespace netlap::cuda
