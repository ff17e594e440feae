#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace netlap {

enum class Precision : uint8_t {
  Own,   ///< the model's own types; FP32 stays off the tensor cores
  Fp32,  ///< true FP32
  Tf32,  ///< FP32 data, with tensor cores allowed
  /// Activations and weights in 16 bits. Accumulation, statistics and softmax stay in FP32.
  Fp16,
  Bf16,
};

/// "own", "fp32", "tf32", "fp16" or "bf16".
std::string_view name_of(Precision precision);
/// Throws an InputError that lists the names.
Precision parse_precision(std::string_view name);

/// The layout in which convolutions run.
enum class ConvLayout : uint8_t { Auto, Nchw, Nhwc };

/// What to do with a view whose strides a convolution or matrix product does not run fast on.
enum class Contiguity : uint8_t {
  Auto,     ///< copy it, unless the library takes such strides at full speed
  Copy,     ///< copy every operand that has gaps or repeats
  Strided,  ///< hand the view over as it is, however slow that turns out
};

/// Fixes the engine or the region candidate for the launches of one node of the model.
struct Pin {
  std::string node;  ///< a node's name or module
  std::string candidate;
};

struct CompileOptions {
  Precision precision = Precision::Own;
  /// Nodes whose name or module this regular expression is found in stay in FP32.
  std::string keep_fp32;

  /// If false, each call gets its library's first choice and no region is rewritten.
  bool tune = true;
  /// Goes on timing a call's engines after one that runs near the card's limits.
  bool tune_all = false;
  double tune_budget_seconds = 100;
  int64_t workspace_limit = int64_t{1} << 30;
  /// Only engines that give the same bits every time, chosen without timing.
  bool deterministic = false;
  bool tensor_ops = true;
  ConvLayout layout = ConvLayout::Auto;
  Contiguity contiguity = Contiguity::Auto;

  /// A pin that cannot be met is an error.
  std::vector<Pin> pins;
  /// Winners by `Choice::key`, from an earlier run. If any are given, nothing is timed, and each
  /// must be possible. Work that they do not list gets its default; if that is all of it, they
  /// were saved for something else, which is an error.
  std::map<std::string, std::string> choices;
};

}  // namespace netlap
