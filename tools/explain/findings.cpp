#include "tools/explain/findings.h"

#include <algorithm>
#include <map>

#include "graph/passes/fold_quantization.h"
#include "ops/primitives/conv.h"
#include "ops/primitives/movement.h"
#include "ops/primitives/recurrent.h"
#include "runtime/base/text.h"
#include "tools/explain/kernel_symptoms.h"
#include "tools/explain/suggestion.h"
#include "tools/explain/symptoms.h"

namespace netlap {
namespace {

constexpr double kMinShare = 0.05;  ///< a finding must save this share of the step
constexpr size_t kMaxFindings = 5;
constexpr double kLaunchSeconds = 3e-6;  ///< about what the smallest kernel takes in a CUDA Graph
/// Reported however little time is at stake, since the model does not run as its file says.
constexpr const char* kQuantizedInFloats = "quantized-in-floats";

/// A check fills in the kind, cause, remedy and saving, and its caller adds the op.
using Check = std::optional<Finding> (*)(const OpRecord&, const ProfileRecord&);

Finding finding(const char* kind, std::string cause, std::string remedy, double saving,
                std::vector<GivenOption> options_to_try = {}) {
  return {.cause = std::move(cause),
          .remedy = std::move(remedy),
          .kind = kind,
          .saving_seconds = saving,
          .options_to_try = std::move(options_to_try)};
}

GivenOption batch_of(int64_t size) { return {"batch", std::to_string(size)}; }

/// For a product that no more specific remedy applies to.
std::string engine_remedy(const OpRecord& op, const ProfileRecord& record) {
  if (setting(record, "tune") == "off")
    return "Use --tune on, which times the other engines and rewrites.";
  if (record.decoding) return "With --json, this op's engine_choice lists what was tried.";
  return fmt::format(
      "{} lists what was tried, and {} saves the layer for a bug report.",
      suggested_command(record, "engines", {{"node", op.name()}}),
      suggested_command(record, "inspect", {{"extract", op.name()}, {"output", "layer.onnx"}}));
}

/// The time above what a good kernel would take: twice the roofline, and a launch.
double excess(const OpRecord& op, const DeviceInfo& device) {
  const std::optional<Roofline> roofline = roofline_of(op, device);
  return op.seconds - kLaunchSeconds - (roofline ? 2 * roofline->seconds : op.seconds / 2);
}

bool is_far_from_roofline(const OpRecord& op, const DeviceInfo& device) {
  const std::optional<Roofline> roofline = roofline_of(op, device);
  return roofline && op.seconds > 10 * (roofline->seconds + kLaunchSeconds);
}

std::optional<Finding> on_the_cpu(const OpRecord& op, const ProfileRecord& record) {
  if (!op.info.on_host) return {};
  return finding(
      "on-cpu",
      fmt::format("{} has no GPU kernel, so it runs on the CPU, with a transfer each way.",
                  op.info.op),
      "Export it in a form or type that the GPU takes, or move it out of the model.",
      excess(op, record.device));
}

std::optional<Finding> slow_candidate(const OpRecord& op, const ProfileRecord& record) {
  for (const Choice* choice : {&op.info.region_choice, &op.info.engine_choice}) {
    const Measurement* taken = timed_winner(*choice);
    const Measurement* best = fastest(*choice);
    if (!taken || !best || taken->seconds < 1.15 * best->seconds) continue;
    const bool for_bits = !setting(record, "deterministic").empty() && !best->deterministic;
    Finding found = finding(
        "slow-candidate",
        fmt::format("It runs as {} ({}), but {} was timed at {}.", taken->name,
                    format_seconds(taken->seconds), best->name, format_seconds(best->seconds)),
        for_bits ? "That is the price of --deterministic."
                 : fmt::format("Leave the choice to the tuner, or give {}.",
                               shell_option("pin", op.name() + '=' + best->name)),
        op.seconds * (1 - best->seconds / taken->seconds),
        {for_bits ? GivenOption{"deterministic"}
                  : GivenOption{"pin", op.name() + '=' + best->name}});
    found.measured = true;
    return found;
  }
  return {};
}

std::optional<Finding> quantized_in_floats(const OpRecord& op, const ProfileRecord& record) {
  if (!op.info.note.starts_with(kRunsInFloats)) return {};
  const bool could_narrow = record.device.kind == DeviceKind::Cuda && op.info.math == Math::Fp32;
  return finding(
      kQuantizedInFloats,
      fmt::format("It is quantised, but runs in floats: {}.",
                  op.info.note.substr(kRunsInFloats.size())),
      could_narrow ? "Use --precision fp16, which gives such layers 16 bits."
                   : "Quantising this layer saves no time here, and costs accuracy.",
      op.seconds / 2,
      could_narrow ? std::vector<GivenOption>{{"precision", "fp16"}} : std::vector<GivenOption>());
}

std::optional<Finding> forced_copy(const OpRecord& op, const ProfileRecord& record) {
  if (!is_copy(op) || op.inputs.empty() || op.outputs.empty()) return {};
  // That is a part of the op's own work, in any layout.
  if (op.info.note.ends_with(Copy::kForOverwriting)) return {};
  if (op.useful_share() < 1) {
    return finding("unaligned-channels",
                   "Its channels are padded to suit the tensor cores, and that takes a copy.",
                   "Make the channel counts multiples of 8 in the model.", op.seconds);
  }
  // The copies of a rewrite that won its race save more than they cost.
  const Choice& region = op.info.region_choice;
  if (timed_winner(region) && region.winner != region.candidates.front().name) return {};
  const std::string why =
      op.info.note.empty()
          ? fmt::format("{} becomes {}", layout_name(op.inputs[0]), layout_name(op.outputs[0]))
          : op.info.note;
  Finding found =
      finding("forced-copy", fmt::format("{} is copied: {}.", to_string(op.outputs[0].type()), why),
              "Keep one axis order through this part of the model", op.seconds);
  found.measured = true;
  const auto is_conv = [](const OpRecord& other) { return other.info.op.starts_with(Conv::kName); };
  if (strided_operand(op)) {
    found.remedy = fmt::format(
        "Fold the slice into the layer that reads it (as a stride, a dilation or less padding); {} "
        "times the alternatives",
        suggested_comparison(record, "contiguity", "auto,copy,strided"));
    found.options_to_try = {{"contiguity", "strided"}};
  } else if (std::ranges::any_of(record.ops, is_conv)) {
    found.remedy += fmt::format("; {} times the other layouts",
                                suggested_comparison(record, "layout", "auto,nchw,nhwc"));
    found.options_to_try = {{"layout", "nchw"}, {"layout", "nhwc"}};
  }
  found.remedy += '.';
  return found;
}

std::optional<Finding> strided_product(const OpRecord& op, const ProfileRecord& record) {
  const View* view = strided_operand(op);
  if (!view || !op.is_product()) return {};
  return finding("strided-operand",
                 fmt::format("It reads {} with strides {} in place, which limits it to {}.",
                             to_string(view->type()), to_string(view->strides), op.info.engine),
                 "Let --contiguity auto copy the view first.", excess(op, record.device),
                 {{"contiguity", "auto"}});
}

/// A recurrence is latency-bound whatever its kernel, so the usual remedies would mislead.
std::optional<Finding> sequential(const OpRecord& op, const ProfileRecord& record) {
  if (!op.info.op.starts_with(Recurrent::kName) || !is_far_from_roofline(op, record.device))
    return {};
  return finding("sequential",
                 "Each of its time steps waits for the one before, and one step is too small to "
                 "fill the device.",
                 "Use a larger batch of sequences, or shorten them by striding before this layer.",
                 excess(op, record.device), {batch_of(4 * record.batch)});
}

std::optional<Finding> off_tensor_cores(const OpRecord& op, const ProfileRecord& record) {
  const std::optional<Obstacle> obstacle = tensor_core_obstacle(op, record);
  if (!obstacle || obstacle->remedy.empty()) return {};
  OpRecord other = op;
  other.info.math = Math::Fp32;
  const std::optional<Roofline> without = roofline_of(other, record.device);
  if (without && without->memory_bound) return {};  // tensor cores would not help
  other.info.math = op.info.math == Math::Fp32 ? Math::Tf32 : op.info.math;
  other.info.tensor_cores = true;
  return finding("off-tensor-cores",
                 fmt::format("It does not use tensor cores: {}.", obstacle->cause),
                 obstacle->remedy, excess(other, record.device), obstacle->options_to_try);
}

std::optional<Finding> unaligned(const OpRecord& op, const ProfileRecord& record) {
  const std::optional<std::string> sizes = misalignment(op);
  if (!sizes || record.device.kind != DeviceKind::Cuda) return {};
  const bool untuned = setting(record, "tune") == "off";
  return finding("unaligned-channels",
                 fmt::format("Its {}, which rules out the fastest kernels.", *sizes),
                 untuned ? "Use --tune on, which pads it, or round that size up in the model."
                         : "Round that size up in the model.",
                 excess(op, record.device), tuning_to_try(record));
}

std::optional<Finding> far_from_roofline(const OpRecord& op, const ProfileRecord& record) {
  if (!is_far_from_roofline(op, record.device)) return {};
  const std::optional<Roofline> roofline = roofline_of(op, record.device);
  // An op that has good reason not to use tensor cores would look slow against their roofline.
  if (op.info.math != Math::Fp32 && !op.info.tensor_cores && !roofline->memory_bound) return {};
  return finding("far-from-roofline",
                 fmt::format("{} on {} reaches {:.1f}% of the device's {}.", op.info.op,
                             op.info.engine, 100 * roofline->seconds / op.running_seconds(),
                             roofline->memory_bound ? "memory bandwidth" : "arithmetic rate"),
                 engine_remedy(op, record), excess(op, record.device), tuning_to_try(record));
}

std::string library_of(const OpRecord& op) {
  return op.info.engine.starts_with("cudnn") ? "cuDNN" : "The library";
}

std::optional<Finding> hidden_work(const OpRecord& op, const ProfileRecord& record) {
  const std::optional<HiddenTransforms> hidden = hidden_transforms(op, record);
  if (!hidden) return {};
  return finding("hidden-transforms",
                 fmt::format("{} {} in kernels of their own ({}){}.", library_of(op), hidden->work,
                             hidden->kernels,
                             hidden->seconds > 0 ? fmt::format(", which take {:.0f}% of the op",
                                                               100 * hidden->seconds / op.seconds)
                                                 : ""),
                 engine_remedy(op, record), std::max(hidden->seconds, excess(op, record.device)),
                 tuning_to_try(record));
}

std::optional<Finding> fallback(const OpRecord& op, const ProfileRecord& record) {
  const std::optional<std::string> why = fallback_kernel(op);
  if (!why) return {};
  return finding("fallback-kernel", fmt::format("It has no fast kernel: {}.", *why),
                 engine_remedy(op, record), excess(op, record.device), tuning_to_try(record));
}

std::optional<Finding> too_wide(const OpRecord& op, const ProfileRecord& record) {
  const std::optional<std::string> why = wide_type(op, record);
  if (!why) return {};
  const int64_t bytes = size_of(operand_type(op));
  return finding("wide-type", fmt::format("It computes in a wide type: {}.", *why),
                 bytes == 8   ? "Export this layer in FP32, if its values allow that."
                 : bytes == 4 ? "If its values fit 16 bits, export this layer in that type."
                              : engine_remedy(op, record),
                 op.seconds / 2 - kLaunchSeconds,
                 bytes == 2 ? tuning_to_try(record) : std::vector<GivenOption>());
}

std::optional<Finding> partial_wave(const OpRecord& op, const ProfileRecord& record) {
  const std::optional<Waves> waves = waves_of(op, record.device);
  const std::optional<Roofline> roofline = roofline_of(op, record.device);
  // A short op is launch-bound, and other ops may fill the gaps of one that overlaps with them.
  if (!waves || waves->efficiency() > 0.75 || !roofline || roofline->memory_bound ||
      op.seconds < 4 * kLaunchSeconds || op.overlap > 1.25) {
    return {};
  }
  const auto fuller = static_cast<int64_t>(static_cast<double>(record.batch) / waves->efficiency());
  const int64_t batch = std::max(fuller, record.batch + 1);
  return finding(
      "partial-wave",
      fmt::format("Its {} tiles of {}x{} run in {} on {} multiprocessors, of which {} has "
                  "only {} tiles.",
                  waves->tiles, waves->tile_rows, waves->tile_columns,
                  waves->count() > 1 ? fmt::format("{} waves", waves->count()) : "one wave",
                  waves->multiprocessors, waves->count() > 1 ? "the last" : "that one",
                  waves->tiles_in_last()),
      fmt::format("A batch of {} would use more of that wave at little further cost.", batch),
      op.seconds * (1 - waves->efficiency()), {batch_of(batch)});
}

/// The most specific cause first.
constexpr Check kChecks[] = {
    on_the_cpu,       quantized_in_floats, slow_candidate, forced_copy,
    strided_product,  sequential,          too_wide,       off_tensor_cores,
    unaligned,        hidden_work,         fallback,       partial_wave,
    far_from_roofline};

/// Whatever the finding, it also says what the kernels show.
void add_evidence(Finding& found, const OpRecord& op, const ProfileRecord& record) {
  for (const Check check : {hidden_work, fallback}) {
    const std::optional<Finding> shown = check(op, record);
    if (shown && shown->kind != found.kind) found.cause += ' ' + shown->cause;
  }
}

std::optional<Finding> examine(const OpRecord& op, const ProfileRecord& record) {
  for (const Check check : kChecks) {
    std::optional<Finding> found = check(op, record);
    if (!found || found->saving_seconds <= 0) continue;
    add_evidence(*found, op, record);
    return found;
  }
  return {};
}

/// Merges the findings of one kind. The result describes the worst op and sums the times.
Finding merge(std::vector<Finding> alike) {
  std::ranges::stable_sort(alike, std::greater(), &Finding::saving_seconds);
  Finding all = alike.front();
  for (size_t i = 1; i < alike.size(); ++i) {
    all.rows.push_back(alike[i].rows.front());
    all.seconds += alike[i].seconds;
    all.saving_seconds += alike[i].saving_seconds;
    all.measured &= alike[i].measured;
  }
  return all;
}

/// Most of the step is spent in many kernels that are too short to occupy the GPU.
std::optional<Finding> launch_bound(const ProfileRecord& record, const std::vector<int>& rows) {
  if (record.device.kind != DeviceKind::Cuda) return {};
  Finding found{.kind = "launch-bound"};
  double work = 0;
  for (const int row : rows) {
    const OpRecord& op = record.ops[row];
    const double least = roofline_of(op, record.device).value_or(Roofline{}).seconds;
    if (op.seconds > 4 * kLaunchSeconds || op.seconds < 5 * least) continue;
    found.rows.push_back(row);
    found.seconds += op.seconds;
    work += least;
  }
  if (found.rows.size() < 20 || found.seconds < record.op_seconds() / 2) return {};
  found.cause = fmt::format(
      "The step is launch-bound: {} of its {} launches take {} on average, and are too small to "
      "occupy the GPU.",
      found.rows.size(), record.ops.size(),
      format_seconds(found.seconds / static_cast<double>(found.rows.size())));
  found.remedy = fmt::format(
      "Use a larger batch if latency allows. If the batch is not fixed, {} shows how far it can "
      "grow at little cost.",
      suggested_sweep(record));
  found.options_to_try = {batch_of(8 * record.batch)};
  found.saving_seconds = found.seconds - (work > 0 ? 2 * work : found.seconds / 2);
  return found;
}

}  // namespace

std::vector<Finding> find_problems(const ProfileRecord& record) {
  std::map<std::string, std::vector<Finding>> by_kind;
  std::vector<int> unremarkable;
  for (int row = 0; row < std::ssize(record.ops); ++row) {
    const OpRecord& op = record.ops[row];
    std::optional<Finding> found = examine(op, record);
    if (!found) {
      unremarkable.push_back(row);
      continue;
    }
    found->op = op.name();
    found->rows = {row};
    found->seconds = op.seconds;
    by_kind[found->kind].push_back(*found);
  }
  std::vector<Finding> findings;
  for (auto& [kind, alike] : by_kind) findings.push_back(merge(std::move(alike)));
  if (const auto found = launch_bound(record, unremarkable)) findings.push_back(*found);

  const double least = std::max(kMinShare * record.op_seconds(), 2 * kLaunchSeconds);
  std::erase_if(findings, [&](const Finding& found) {
    return found.saving_seconds < least && found.kind != kQuantizedInFloats;
  });
  std::ranges::stable_sort(findings, std::greater(), &Finding::saving_seconds);
  findings.resize(std::min(findings.size(), kMaxFindings));
  return findings;
}

}  // namespace netlap
