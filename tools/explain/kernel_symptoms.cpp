#include "tools/explain/kernel_symptoms.h"

#include <algorithm>
#include <charconv>

#include "ops/primitives/conv.h"
#include "ops/primitives/matmul.h"
#include "runtime/base/text.h"
#include "tools/explain/symptoms.h"

namespace netlap {
namespace {

/// A part of a kernel's name, and what it tells.
struct Sign {
  std::string_view part;
  std::string_view meaning;
};

constexpr std::string_view kPads = "pads its channels";
constexpr std::string_view kTransposes = "converts its layout";
constexpr Sign kTransforms[] = {{"AddPaddingKernel", kPads},
                                {"SliceCKernel", kPads},
                                {"nchwToNhwc", kTransposes},
                                {"nhwcToNchw", kTransposes},
                                {"FoldedNhwc", "folds its stride into the channels"},
                                {"foldedNhwc", "folds its stride into the channels"},
                                {"tensorTransform", "rearranges its tensors"},
                                {"convertTensor", "converts its element type"}};

constexpr std::string_view kAnyShape = "is cuDNN's fallback for any shape";
constexpr std::string_view kByElement = "loads one element at a time, not 16 bytes";
constexpr Sign kFallbacks[] = {{"implicit_convolve", kAnyShape},
                               {"precomputed_convolve", kAnyShape},
                               {"convolve_common_engine", kAnyShape},
                               {"grouped_direct_kernel", kAnyShape},
                               {"wgrad_alg0_engine", kAnyShape},
                               {"dgrad_engine", kAnyShape},
                               {"_align1", kByElement}};

const Sign* sign_in(const std::string& kernel, std::span<const Sign> signs) {
  const auto found = std::ranges::find_if(signs, [&](const Sign& sign) {
    const size_t at = kernel.find(sign.part);
    // "_align16" is not "_align1".
    return at != std::string::npos &&
           kernel.find_first_of("0123456789", at + sign.part.size()) != at + sign.part.size();
  });
  return found == signs.end() ? nullptr : &*found;
}

void add_once(std::vector<std::string>& texts, std::string_view text) {
  if (std::ranges::count(texts, text) == 0) texts.emplace_back(text);
}

/// The kernel that does the product, or nothing.
std::string main_kernel(const OpRecord& op) {
  const auto found = std::ranges::find_if(op.kernels, [](const std::string& kernel) {
    return !sign_in(kernel, kTransforms) && kernel != "memset" && kernel != "memcpy";
  });
  return found == op.kernels.end() ? "" : *found;
}

/// The first two numbers with an "x" between them, as in "tilesize128x256x64".
std::optional<std::pair<int64_t, int64_t>> tile_in(std::string_view name) {
  constexpr int64_t kLargestTile = 1024;
  const char* const end = name.data() + name.size();
  for (const char* at = name.data(); at < end; ++at) {
    int64_t first = 0;
    int64_t second = 0;
    at = std::from_chars(at, end, first).ptr;
    if (at == end) break;
    if (*at == 'x') std::from_chars(at + 1, end, second);
    if (std::min(first, second) >= 8 && std::max(first, second) <= kLargestTile)
      return {{first, second}};
  }
  return {};
}

int64_t groups_of(const OpRecord& op) {
  if (op.info.op != Conv::kName || op.inputs.size() < 2) return 1;
  const Shape& x = op.inputs[0].shape;
  const Shape& w = op.inputs[1].shape;
  return x.size() > 1 && w.size() > 1 && w[1] > 0 ? x[1] / w[1] : 1;
}

}  // namespace

std::optional<HiddenTransforms> hidden_transforms(const OpRecord& op, const ProfileRecord& record) {
  std::vector<std::string> works;
  std::vector<std::string> kernels;
  for (const std::string& kernel : op.kernels) {
    const Sign* sign = sign_in(kernel, kTransforms);
    if (!sign) continue;
    add_once(works, sign->meaning);
    add_once(kernels, short_kernel_name(kernel));
  }
  if (works.empty()) return {};
  double all = 0;
  double hidden = 0;
  for (const Span& span : record.timeline) {
    if (&record.ops[span.launch] != &op) continue;
    all += span.end - span.start;
    hidden += sign_in(span.kernel, kTransforms) ? span.end - span.start : 0;
  }
  return {{join(works, " and "), join(kernels, ", "), all > 0 ? op.seconds * hidden / all : 0}};
}

std::optional<std::string> fallback_kernel(const OpRecord& op) {
  if (!op.is_product()) return {};
  if (op.info.engine == "plain")
    return "it runs on netlap's plain engine, which is the last resort";
  const std::string kernel = main_kernel(op);
  if (const Sign* sign = sign_in(kernel, kFallbacks)) {
    return fmt::format("{} {}", short_kernel_name(kernel), sign->meaning);
  }
  const int64_t groups = groups_of(op);
  const std::optional<std::pair<int64_t, int64_t>> tile = tile_in(kernel);
  if (groups == 1 || !tile || op.inputs[1].shape[0] / groups * 4 > tile->second) return {};
  return fmt::format(
      "{} is a dense kernel with tiles of {} filters, but each of the {} groups has {}",
      short_kernel_name(kernel), tile->second, groups, op.inputs[1].shape[0] / groups);
}

std::optional<std::string> wide_type(const OpRecord& op, const ProfileRecord& record) {
  if (!op.is_product()) return {};
  const DType type = operand_type(op);
  if (type == DType::F64) return "it multiplies in FP64";
  if (type == DType::I64) return "it multiplies 64-bit integers";
  const std::string kernel = main_kernel(op);
  if (is_16_bit_float(type) && kernel.find("_f32f32_") != std::string::npos) {
    return fmt::format("its operands have 16 bits, but {} multiplies in FP32",
                       short_kernel_name(kernel));
  }
  const bool is_narrow = record.precision == "fp16" || record.precision == "bf16";
  if (type == DType::F32 && is_narrow && record.device.kind == DeviceKind::Cuda &&
      setting(record, "keep-fp32").empty()) {
    return "it stays in FP32, as the model or the precision policy demands";
  }
  return {};
}

std::optional<Waves> waves_of(const OpRecord& op, const DeviceInfo& device) {
  const bool is_matrix = op.info.op == MatMul::kName;
  const auto splits_depth = [](const std::string& kernel) {
    return kernel.find("splitK") != std::string::npos || kernel.find("_k_on") != std::string::npos;
  };
  if ((!is_matrix && op.info.op != Conv::kName) || groups_of(op) > 1 || op.inputs.size() < 2 ||
      op.outputs.empty() || device.multiprocessors == 0 ||
      std::ranges::any_of(op.kernels, splits_depth)) {
    return {};
  }
  auto tile = tile_in(op.info.engine.starts_with("wgmma-") ? op.info.engine : main_kernel(op));
  const Shape& weights = op.inputs[1].shape;
  if (!tile || weights.size() < 2 || op.inputs[0].rank() < 2) return {};
  // cuBLASLt computes the transpose of the result.
  if (op.info.engine.starts_with("cublaslt")) std::swap(tile->first, tile->second);
  const int64_t columns = is_matrix ? weights.back() : weights[0];
  const int64_t count = op.outputs[0].count();
  // A batch that shares its weights is one tall matrix.
  const int64_t rows = is_matrix && weights.size() > 2 ? op.inputs[0].shape.rbegin()[1]
                                                       : count / std::max<int64_t>(columns, 1);
  if (rows <= 0 || columns <= 0 || count < rows * columns) return {};
  const int64_t tiles =
      count / (rows * columns) * ceil_div(rows, tile->first) * ceil_div(columns, tile->second);
  return {{tile->first, tile->second, tiles, device.multiprocessors}};
}

}  // namespace netlap
