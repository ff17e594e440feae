// Convolutions and matrix products straight from their definitions, for any type and strides: the
// reference for the libraries' engines, and the last resort where they have none.
#include <bit>

#include "ops/cuda/codegen/code.h"
#include "ops/cuda/codegen/own_kernel.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/matmul.h"
#include "runtime/measure/spot_check.h"

namespace netlap::cuda {
namespace {

using Names = std::vector<std::string>;

/// The result at c0, c1, ... is the sum over r0, r1, ... of a product of one element of each input.
struct Contraction {
  Shape terms;  ///< the range of r0, r1, ...
  Names first;  ///< coordinates in input 0
  Names second;
  Names conditions;  ///< under which a term exists
  Epilogue epilogue;
  int64_t channel_axis = 1;
};

Contraction contraction_of(const ConvProblem& p) {
  using Result = ConvProblem::Result;
  const int64_t inputs = p.w.shape[1];
  const int64_t outputs = p.w.shape[0] / p.groups;
  Contraction sum{.epilogue = p.epilogue};
  Names x = {"c0", fmt::format("(c1 / {} * {} + r0)", outputs, inputs)};
  Names w = {"c1", "r0"};
  Names y;
  sum.terms = {inputs};
  if (p.result == Result::X) {
    const std::string k = fmt::format("(c1 / {} * {} + r0)", inputs, outputs);
    y = {"c0", k};
    w = {k, fmt::format("(c1 % {})", inputs)};
    sum.terms = {outputs};
  } else if (p.result == Result::W) {
    x = {"r0", fmt::format("(c0 / {} * {} + c1)", outputs, inputs)};
    y = {"r0", "c0"};
    sum.terms = {p.x.shape[0]};
  }
  for (int64_t i = 0; i < p.window.rank(); ++i) {
    const std::string own = fmt::format("c{}", i + 2);
    const std::string summed = fmt::format("r{}", i + 1);
    const bool for_weight = p.result == Result::W;
    const int64_t stride = p.window.strides[i];
    const std::string shift = fmt::format("({} * {} - {})", for_weight ? own : summed,
                                          p.window.dilations[i], p.window.pad_before[i]);
    sum.terms.push_back((for_weight ? p.y : p.w).shape[i + 2]);
    w.push_back(summed);
    if (p.result == Result::X) {
      y.push_back(fmt::format("(({} - {}) / {})", own, shift, stride));
      sum.conditions.push_back(fmt::format("({} - {}) % {} == 0", own, shift, stride));
      sum.conditions.push_back(fmt::format("Count({}) < {}U", y.back(), p.y.shape[i + 2]));
    } else {
      y.push_back(summed);
      x.push_back(fmt::format("({} * {} + {})", for_weight ? summed : own, stride, shift));
      sum.conditions.push_back(fmt::format("Count({}) < {}U", x.back(), p.x.shape[i + 2]));
    }
  }
  sum.first = p.result == Result::X ? y : x;
  sum.second = p.result == Result::W ? y : w;
  return sum;
}

Contraction contraction_of(const Call& call, const MatMul& op) {
  const int64_t rank = call.outputs[0].rank();
  Contraction sum{{call.inputs[0].shape.back()},
                  numbered("c", rank),
                  numbered("c", rank),
                  {},
                  op.epilogue,
                  rank - 1};
  sum.first[rank - 1] = sum.second[rank - 2] = "r0";
  sum.second.erase(sum.second.begin(), sum.second.end() - call.inputs[1].rank());
  return sum;
}

void write_epilogue(Code& code, const Call& call, const Contraction& sum) {
  const View& result = call.outputs[0];
  const Names position = numbered("c", result.rank());
  const auto add = [&](size_t input, const Names& at) {
    code.line("total[0] = scalar::add(total[0], Total(Wide<{}>(in{}[{}])));",
              name_of(call.inputs[input].dtype), input,
              offset_text(at, call.inputs[input].strides));
  };
  if (const size_t i = sum.epilogue.scale_input(); sum.epilogue.scaled_to) {
    code.line("total[0] *= in{}[{}];", i,
              offset_text({position[sum.channel_axis]}, call.inputs[i].strides));
  }
  if (sum.epilogue.bias) add(Epilogue::bias_input(), {position[sum.channel_axis]});
  if (sum.epilogue.residual) add(sum.epilogue.residual_input(), position);
  if (sum.epilogue.activation) {
    code.line("total[0] = scalar::{}(total[0]);", info_of(*sum.epilogue.activation).name);
  }
  const bool saturates = sum.epilogue.scaled_to && !is_float(result.dtype);
  code.line("out0[{}] = {}(total[0]));", offset_text(position, result.strides),
            saturates ? "scalar::saturate<T>(float" : "T(Wide<T>");
}

Stage stage_of(const Call& call, const Contraction& sum, bool spot_check) {
  constexpr int64_t kBusyThreads = 256 << 10;
  const View& result = call.outputs[0];
  const SpotCheck spots(result.count());
  const int64_t count = spot_check ? SpotCheck::kRuns * spots.run : result.count();
  const int64_t terms = element_count(sum.terms);
  const auto wanted = static_cast<uint64_t>(std::min(kBusyThreads / count, terms / 8));
  const auto team = std::clamp<int64_t>(static_cast<int64_t>(std::bit_floor(wanted)), 1, 256);
  const int64_t teams = 256 / team;

  Code code;
  code.declare_index_types(call, terms);
  code.line("using T = {}; using Total = {};", name_of(result.dtype),
            result.dtype == DType::F32 || sum.epilogue.scaled_to ? "f64" : "Wide<T>");
  code.line("const Index number = Index(blockIdx.x) * {0} + threadIdx.x % {0};", teams);
  code.line("Index flat = number < {0} ? number : {0} - 1;", count);
  if (spot_check) {
    code.line("flat = {0}LL * (flat / {1}) / {2} + flat % {1};", spots.last_start, spots.run,
              SpotCheck::kRuns - 1);
  }
  Names by_memory;
  for (const int64_t axis : result.order()) by_memory.push_back(fmt::format("c{}", axis));
  code.declare_coordinates("flat", by_memory, permuted(result.shape, result.order()));
  code.line("Total total[1] = {{}};");
  // The loop must start from a constant. NVRTC 13.0 crashes on a short one that starts from the
  // thread's number, if a condition is the same on every trip, as for a strided 1x1 filter.
  code.open("for (Index trip = 0; trip < {}; ++trip)", ceil_div(terms, team));
  code.line("const Index term = trip * {} + threadIdx.x / {};", team, teams);
  if (terms % team != 0) code.line("if (term >= {}) continue;", terms);
  code.declare_coordinates("term", numbered("r", std::ssize(sum.terms)), sum.terms);
  for (const std::string& condition : sum.conditions) code.line("if (!({})) continue;", condition);
  code.line("const Total a = Wide<{}>(in0[{}]);", name_of(call.inputs[0].dtype),
            offset_text(sum.first, call.inputs[0].strides));
  code.line("const Total b = Wide<{}>(in1[{}]);", name_of(call.inputs[1].dtype),
            offset_text(sum.second, call.inputs[1].strides));
  code.line("total[0] = scalar::add(total[0], scalar::mul(a, b));");
  code.close();
  code.line("__shared__ u64 shared[256];");
  code.line("across_strided<{}, {}>(total, shared, {});", team, teams, combiner_text(Fn::Add));
  code.line("if (number >= {} || threadIdx.x >= {}) return;", count, teams);
  write_epilogue(code, call, sum);
  return {"netlap_plain_product", code.text(), ceil_div(count, teams)};
}

}  // namespace

void offer_plain_product(const Call& call, const Target& /*target*/,
                         std::vector<OwnKernel>& kernels) {
  const std::optional<ConvProblem> conv = ConvProblem::of(call);
  const auto* matmul = call.op.as<MatMul>();
  if (!conv && !matmul) return;
  const Contraction sum = conv ? contraction_of(*conv) : contraction_of(call, *matmul);
  kernels.push_back({.name = "plain",
                     .stages = {stage_of(call, sum, false)},
                     .plain = true,
                     .spot_check = stage_of(call, sum, true)});
}

}  // namespace netlap::cuda
