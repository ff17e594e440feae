#include "tools/replay/summary.h"

namespace netlap::replay {
namespace {

Json check_json(const Check& check) {
  return Json::object({{"kind", check.kind},
                       {"layer", check.layer},
                       {"tensor", check.tensor},
                       {"error", check.error},
                       {"tolerance", check.tolerance},
                       {"agrees", check.agrees()}});
}

Json work_json(const Work& work) {
  const Json kernels = Json::array(work.kernels, [](const KernelTime& kernel) {
    return Json::object({{"name", kernel.name}, {"ms", kernel.seconds * 1e3}});
  });
  return Json::object({{"ms", work.seconds * 1e3}, {"kernels", kernels}});
}

Json probed_json(const ProbedRun& probed) {
  return Json::object({{"changes_result", probed.changes_result},
                       {"activations", Json::array(probed.activations, check_json)}});
}

Json compiled_json(const CompiledRun& run) {
  return Json::object(
      {{"step_ms", netlap::to_json(run.step)},
       {"kernel_ms", run.kernel_seconds ? Json(*run.kernel_seconds * 1e3) : Json()}});
}

Json framework_json(const FrameworkRun& run) {
  return Json::object({{"settings", run.settings},
                       {"step_ms", netlap::to_json(run.step)},
                       {"kernel_ms", run.kernel_seconds() * 1e3},
                       {"compiled", run.compiled ? compiled_json(*run.compiled) : Json()}});
}

}  // namespace

Json to_json(const Summary& summary) {
  const Verdict& verdict = summary.verdict;
  const std::optional<FrameworkRun>& framework = summary.capture.framework;
  const Check* first = verdict.first_divergence();
  const auto row_json = [&](const ModuleTimes& row) {
    return Json::object({{"modules", row.modules},
                         {"phase", name_of(row.phase)},
                         {"framework", framework ? work_json(row.framework) : Json()},
                         {"netlap", work_json(row.netlap)}});
  };
  return Json::object({{"schema", kSchema},
                       {"agrees", verdict.agrees()},
                       {"first_divergence", first ? check_json(*first) : Json()},
                       {"outputs", Json::array(verdict.outputs, check_json)},
                       {"gradients", Json::array(verdict.gradients, check_json)},
                       {"updates", Json::array(verdict.updates, check_json)},
                       {"inside", verdict.probed ? probed_json(*verdict.probed) : Json()},
                       {"notes", summary.capture.notes},
                       {"framework", framework ? framework_json(*framework) : Json()},
                       {"netlap", netlap::to_json(summary.profile)},
                       {"modules", Json::array(summary.modules, row_json)},
                       {"findings", Json::array(summary.findings, [](const Finding& finding) {
                          return netlap::to_json(finding);
                        })}});
}

}  // namespace netlap::replay
