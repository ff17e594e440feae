#include "tools/replay/framework_findings.h"

#include "runtime/base/text.h"

namespace netlap::replay {
namespace {

/// A cost below this share of the kernels' time is not worth a change.
constexpr double kMinShare = 0.02;

/// The kernels whose names contain any of some substrings.
struct KernelMatches {
  double seconds = 0;
  double share = 0;
  std::string module;  ///< the module that spent most time in them

  KernelMatches(const FrameworkRun& run, std::initializer_list<std::string_view> substrings) {
    double most = 0;
    for (const ModuleCall& call : run.calls) {
      double own = 0;
      for (const std::vector<KernelTime>& phase : call.kernels) {
        for (const KernelTime& kernel : phase) {
          const auto has = [&](std::string_view part) {
            return kernel.name.find(part) != std::string::npos;
          };
          if (std::ranges::any_of(substrings, has)) own += kernel.seconds;
        }
      }
      seconds += own;
      if (own > most) module = call.module;
      most = std::max(most, own);
    }
    if (seconds > 0) share = seconds / run.kernel_seconds();
  }

  std::string cost() const {
    return fmt::format("{} ({:.0f}% of its kernels' time)", format_seconds(seconds), 100 * share);
  }
};

std::optional<Finding> layout_conversions(const FrameworkRun& run) {
  const KernelMatches matches(run, {"nchwToNhwc", "nhwcToNchw"});
  if (matches.share < kMinShare) return std::nullopt;
  return Finding{
      .op = matches.module,
      .cause = fmt::format("{} spends {} converting between the NCHW layout and the NHWC that "
                           "tensor cores need",
                           run.name, matches.cost()),
      .remedy =
          run.channels_last
              ? "some tensors are not channels-last: call .contiguous(memory_format=torch."
                "channels_last) on this module's input, and give 1-D convolutions a fourth axis"
              : "model.to(memory_format=torch.channels_last), and the same for its input; a "
                "Conv1d must first become a Conv2d of height 1",
      .kind = "layout-conversion",
      .seconds = matches.seconds,
      .saving_seconds = matches.seconds};
}

std::optional<Finding> idle_tensor_cores(const FrameworkRun& run) {
  // The names of cuDNN's, cuBLAS's and CUTLASS's products on the ordinary FP32 units.
  const KernelMatches matches(run, {"sgemm", "ffma", "scudnn", "simt", "grad_engine", "wgrad_alg"});
  if (matches.share < kMinShare) return std::nullopt;
  return Finding{
      .op = matches.module,
      .cause = fmt::format("{} spends {} in convolutions and matrix products that leave the tensor "
                           "cores unused",
                           run.name, matches.cost()),
      .remedy =
          "torch.autocast(\"cuda\"), or for FP32 data torch.backends.fp32_precision = "
          "\"tf32\"; if these are set, make channel counts multiples of 8 and set "
          "torch.backends.cudnn.benchmark = True",
      .kind = "tensor-cores-unused",
      .seconds = matches.seconds};
}

std::optional<Finding> launch_gaps(const FrameworkRun& run) {
  const double busy = run.kernel_seconds();
  const double idle = run.step.median - busy;
  if (!run.gpu || busy == 0 || idle < 0.2 * run.step.median) return std::nullopt;
  return Finding{
      .cause = fmt::format("the GPU is idle for {} of {}'s step ({:.0f}%), waiting for launches",
                           format_seconds(idle), run.name, 100 * idle / run.step.median),
      .remedy =
          "torch.compile(model, mode=\"reduce-overhead\") or torch.cuda.graph, or a larger "
          "batch",
      .kind = "launch-bound",
      .seconds = idle,
      .saving_seconds = idle};
}

Finding strided(const StridedInput& input) {
  return {.cause = fmt::format("the input \"{}\" is not contiguous (strides {}), so operators that "
                               "need it dense copy it in every step",
                               input.name, to_string(input.strides)),
          .remedy = "make it dense where it is produced, or call .contiguous() on it once",
          .kind = "non-contiguous-input"};
}

}  // namespace

std::vector<Finding> framework_findings(const FrameworkRun& run) {
  std::vector<Finding> findings;
  for (const auto find : {layout_conversions, idle_tensor_cores, launch_gaps}) {
    if (const std::optional<Finding> finding = find(run)) findings.push_back(*finding);
  }
  for (const StridedInput& input : run.strided_inputs) findings.push_back(strided(input));
  std::ranges::stable_sort(findings, std::greater(), &Finding::seconds);
  return findings;
}

}  // namespace netlap::replay
