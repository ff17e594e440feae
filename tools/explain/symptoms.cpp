#include "tools/explain/symptoms.h"

#include <algorithm>

#include "ops/primitives/conv.h"
#include "ops/primitives/matmul.h"
#include "ops/primitives/movement.h"
#include "runtime/base/text.h"
#include "tools/explain/suggestion.h"

namespace netlap {
namespace {

struct Size {
  int64_t count;
  const char* noun;
};

/// The innermost sizes of a product's operands. A saved profile may lack the shapes.
std::vector<Size> inner_sizes(const OpRecord& op) {
  if (op.inputs.size() < 2 || op.outputs.empty()) return {};
  const Shape& a = op.inputs[0].shape;
  const Shape& b = op.inputs[1].shape;
  const Shape& result = op.outputs[0].shape;
  if (std::min({a.size(), b.size(), result.size()}) < 2) return {};
  if (op.info.op == MatMul::kName)
    return {{result.back(), "columns"}, {a.back(), "inner elements"}};
  const bool depthwise = (op.info.op == ConvGradWeight::kName ? result : b)[1] == 1;
  if (depthwise) return {};
  if (op.info.op == Conv::kName) return {{result[1], "filters"}, {a[1], "input channels"}};
  if (op.info.op == ConvGradInput::kName) return {{a[1], "filters"}, {result[1], "input channels"}};
  if (op.info.op == ConvGradWeight::kName) return {{b[1], "filters"}, {a[1], "input channels"}};
  return {};
}

bool tensor_core_engines_were_slower(const Choice& choice) {
  const Measurement* best = fastest(choice);
  return best && !best->tensor_cores && std::ranges::any_of(choice.candidates, [](const auto& one) {
           return one.tensor_cores && one.seconds > 0;
         });
}

}  // namespace

bool is_copy(const OpRecord& op) { return op.info.op == Copy::kName; }

const View* strided_operand(const OpRecord& op) {
  // A GEMM takes a leading dimension at no cost, so only convolutions and copies count.
  if (!is_copy(op) && !op.info.op.starts_with(Conv::kName)) return nullptr;
  for (size_t i = 0; i < std::min<size_t>(op.inputs.size(), 2); ++i) {
    if (!op.inputs[i].is_dense()) return &op.inputs[i];
  }
  return nullptr;
}

std::string short_kernel_name(std::string name) {
  // CUTLASS alone puts the informative part in a template argument.
  if (const size_t inner = name.find("<cutlass_"); inner != std::string::npos)
    name.erase(0, inner + 1);
  name.erase(std::min({name.size(), name.find_first_of("<(>", 1), name.find("_execute_")}));
  const size_t scope = name.rfind("::");
  return scope == std::string::npos ? name : name.substr(scope + 2);
}

std::string kernel_names(const OpRecord& op) {
  std::vector<std::string> names;
  for (const std::string& kernel : op.kernels) {
    const std::string name = short_kernel_name(kernel);
    if (name != "memset" && name != "memcpy" && std::ranges::count(names, name) == 0) {
      names.push_back(name);
    }
  }
  return join(names, ", ");
}

DType operand_type(const OpRecord& op) {
  return op.inputs.empty() ? DType::F32 : op.inputs[0].dtype;
}

std::optional<std::string> misalignment(const OpRecord& op) {
  if (op.info.math == Math::Fp32) return std::nullopt;
  const int64_t multiple = 16 / size_of(operand_type(op));
  for (const auto& [count, noun] : inner_sizes(op)) {
    if (count > 4 && count % multiple != 0) {
      return fmt::format("{} {} are not a multiple of {}", count, noun, multiple);
    }
  }
  return std::nullopt;
}

std::optional<Obstacle> tensor_core_obstacle(const OpRecord& op, const ProfileRecord& record) {
  if (record.device.kind != DeviceKind::Cuda || !op.is_product() || op.info.tensor_cores) return {};
  if (setting(record, "tensor-ops") == "off") {
    return {
        {"--tensor-ops off forbids them", "Leave out --tensor-ops off.", {{"tensor-ops", "on"}}}};
  }
  if (op.info.math == Math::Fp32) {
    if (setting(record, "precision") == "fp32") return {{"--precision fp32 means true FP32"}};
    if (!setting(record, "keep-fp32").empty()) return {{"--keep-fp32 keeps it in FP32"}};
    return {{"true FP32 cannot use them",
             fmt::format("Allow --precision tf32 or fp16; {} shows what each gains and what it "
                         "costs in accuracy.",
                         suggested_comparison(record, "precision", "fp32,tf32,fp16")),
             {{"precision", "tf32"}, {"precision", "fp16"}}}};
  }
  if (tensor_core_engines_were_slower(op.info.engine_choice))
    return {{"the engines that use them were slower"}};
  if (const auto sizes = misalignment(op)) {
    return {{*sizes, "Round that size up in the model, or let --tune on pad it.",
             tuning_to_try(record)}};
  }
  if (!setting(record, "pin").empty() || !setting(record, "choices").empty()) {
    return {{"the engine that was asked for does not use them",
             "Leave the choice to the tuner.",
             {{"pin"}}}};
  }
  if (setting(record, "tune") == "off") {
    return {
        {"the library's first choice does not use them", "Use --tune on.", tuning_to_try(record)}};
  }
  return {{"no engine that uses them supports these shapes",
           fmt::format("{} lists what was tried; a sweep of a single layer finds sizes that work.",
                       suggested_command(record, "engines", {{"node", op.name()}}))}};
}

std::vector<GivenOption> tuning_to_try(const ProfileRecord& record) {
  if (record.device.kind != DeviceKind::Cuda) return {};
  if (setting(record, "tune") == "off") return {{"tune", "on"}};
  if (!setting(record, "pin").empty()) return {{"pin"}};
  if (!setting(record, "choices").empty()) return {{"choices"}};
  return {};
}

std::string setting(const ProfileRecord& record, const std::string& option) {
  const auto found = record.settings.find(option);
  return found == record.settings.end() ? "" : found->second;
}

const Measurement* timed_winner(const Choice& choice) {
  const auto found = std::ranges::find(choice.candidates, choice.winner, &Measurement::name);
  return found != choice.candidates.end() && found->seconds > 0 ? &*found : nullptr;
}

const Measurement* fastest(const Choice& choice) {
  const Measurement* best = nullptr;
  for (const Measurement& one : choice.candidates) {
    if (one.seconds > 0 && one.rejected.empty() && (!best || one.seconds < best->seconds)) {
      best = &one;
    }
  }
  return best;
}

}  // namespace netlap
