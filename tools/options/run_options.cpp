#include "tools/options/run_options.h"

#include "runtime/base/text.h"
#include "runtime/base/thread_pool.h"
#include "tools/profile/saved_choices.h"

namespace netlap {
namespace {

/// Splits NODE=CANDIDATE. A node's name may contain "=" anywhere, and an engine's does before each
/// knob's number, so the separator is the last "=" that no number follows.
Pin parse_pin(const std::string& text) {
  size_t at = text.rfind('=');
  const auto precedes_number = [&] { return text.find_first_of("-0123456789", at) == at + 1; };
  while (at != text.find('=') && precedes_number()) at = text.rfind('=', at - 1);
  if (at == std::string::npos || at == 0 || at + 1 == text.size()) {
    fail("expected --pin NODE=CANDIDATE, found \"{}\"", text);
  }
  return {text.substr(0, at), text.substr(at + 1)};
}

void set_layout(RunOptions& options, const OptionValue& value) {
  options.compile.layout = static_cast<ConvLayout>(value.one_of({"auto", "nchw", "nhwc"}));
  options.network.layout = options.compile.layout;
}

void set_contiguity(RunOptions& options, const OptionValue& value) {
  options.compile.contiguity = static_cast<Contiguity>(value.one_of({"auto", "copy", "strided"}));
}

}  // namespace

void RunOptions::set(const Option& option, const std::vector<std::string>& values) {
  if (values.empty() || option.set == nullptr) return;
  const size_t first = option.kind == Option::Kind::Repeated ? 0 : values.size() - 1;
  for (size_t i = first; i < values.size(); ++i) option.set(*this, {option.name, values[i]});
  given[option.name] = values;
}

void RunOptions::apply_threads() const {
  if (threads) set_thread_count(*threads);
}

CompileOptions RunOptions::compile_options() const {
  CompileOptions options = compile;
  if (given.contains("choices")) options.choices = load_choices(choices_file);
  return options;
}

Option threads_option() {
  return run_option("threads", "N", "CPU threads (default: one per core)",
                    [](auto& o, auto& v) { o.threads = static_cast<int>(v.integer(0, 1024)); });
}

OptionGroup device_options() {
  return {"Device",
          {run_option("device", "auto|cpu|cuda[:N]",
                      "auto uses the GPU if it can, and otherwise says why not",
                      [](auto& o, auto& v) { o.device = v.text; })}};
}

OptionGroup model_options() {
  return {"Model",
          {run_option("weights", "FILE", "Parameters by name, from a .safetensors or .npz file",
                      [](auto& o, auto& v) { o.network.weights = v.text; }),
           run_option("seed", "N", "Random seed, such as for inputs not given (default: 0)",
                      [](auto& o, auto& v) { o.network.seed = o.training.seed = v.integer(); })}};
}

OptionGroup precision_options() {
  return {"Precision",
          {run_option("precision", "fp32|tf32|fp16|bf16",
                      "Default: the model's own types. Inputs and outputs keep theirs",
                      [](auto& o, auto& v) {
                        o.network.precision = o.compile.precision = parse_precision(v.text);
                      }),
           run_option("keep-fp32", "REGEX", "Keep the nodes whose name or module matches in FP32",
                      [](auto& o, auto& v) { o.compile.keep_fp32 = v.text; }),
           run_option("tensor-ops", "on|off", "Allow tensor cores (default: on)",
                      [](auto& o, auto& v) { o.compile.tensor_ops = v.is_on(); })}};
}

OptionGroup tuning_options() {
  return {
      "Tuning",
      {run_option("tune", "on|off",
                  "Time the candidates for each op and keep the fastest (default: on)",
                  [](auto& o, auto& v) { o.compile.tune = v.is_on(); }),
       run_option("tune-all", "", "Time every engine, even after one comes close to the roofline",
                  [](auto& o, auto&) { o.compile.tune_all = true; }),
       run_option("tune-budget", "S",
                  fmt::format("Seconds that tuning may take (default: {})",
                              CompileOptions{}.tune_budget_seconds),
                  [](auto& o, auto& v) { o.compile.tune_budget_seconds = v.number(); }),
       run_option("workspace-limit", "BYTES",
                  fmt::format("Scratch memory that one op may use (default: {})",
                              format_bytes(CompileOptions{}.workspace_limit)),
                  [](auto& o, auto& v) { o.compile.workspace_limit = v.bytes(); }),
       run_option("layout", "auto|nchw|nhwc", "The layout in which convolutions run", set_layout),
       run_option("contiguity", "auto|copy|strided",
                  "Copy non-contiguous operands first, or pass them with their strides",
                  set_contiguity),
       run_option("deterministic", "", "Use only engines whose results are bitwise reproducible",
                  [](auto& o, auto&) { o.compile.deterministic = true; }),
       run_option(
           "pin", "NODE=CANDIDATE", "Force a node's engine or rewrite; may be repeated",
           [](auto& o, auto& v) { o.compile.pins.push_back(parse_pin(v.text)); },
           Option::Kind::Repeated),
       {"save-choices", "FILE", "Write what tuning chose", Option::Kind::Output},
       run_option("choices", "FILE", "Repeat the choices of an earlier --save-choices, or fail",
                  [](auto& o, auto& v) { o.choices_file = v.text; })}};
}

}  // namespace netlap
