#include "ops/cuda/libraries/cudnn_engines.h"

#include <algorithm>
#include <sstream>

#include "runtime/base/text.h"

namespace netlap::cuda {
namespace {

constexpr std::string_view kPrefix = "cudnn eng";

void read_notes(const Descriptor& engine, CudnnConfig& config) {
  for (const auto note : engine.values<cudnnBackendNumericalNote_t>(
           CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, 32)) {
    config.tensor_cores |= note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    config.deterministic &= note != CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
    config.narrows |= note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
                      note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
  }
  for (const auto note : engine.values<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                                   CUDNN_TYPE_BEHAVIOR_NOTE, 32)) {
    config.compiles_at_run_time |= note == CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
  }
}

CudnnConfig read_config(const Descriptor& proposal) {
  const Descriptor engine =
      proposal.children(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  CudnnConfig config{engine.number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)};
  read_notes(engine, config);
  for (const Descriptor& knob : proposal.children(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                                                  CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, 64)) {
    const auto type = knob.values<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE,
                                                          CUDNN_TYPE_KNOB_TYPE, 1);
    config.knobs[type.at(0)] = knob.number(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE);
  }
  return config;
}

}  // namespace

CudnnTarget CudnnTarget::described_by(const std::string& json) {
  return {nullptr, Descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
                       .set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                            std::ssize(json), json.data())
                       .finalize()};
}

std::string CudnnConfig::name() const {
  std::string text = fmt::format("{}{}", kPrefix, engine);
  for (const auto& [knob, value] : knobs) text += fmt::format("_k{}={}", knob, value);
  return text;
}

CudnnEngines::CudnnEngines(const std::vector<Descriptor>& operations, CudnnTarget target)
    : target_(std::move(target)) {
  if (target_.handle != nullptr) {
    graph_.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, target_.handle);
  }
  graph_.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations).finalize();
}

std::vector<Descriptor> CudnnEngines::ask(cudnnBackendHeurMode_t mode) const {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph_)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (target_.description) heuristic.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *target_.description);
  try {
    return heuristic.finalize().children(CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                         CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 64);
  } catch (const DeviceError&) {
    return {};  // a heuristic that does not know the pattern says so with an error
  }
}

std::vector<CudnnConfig> CudnnEngines::proposed() const {
  std::vector<CudnnConfig> configs;
  for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& proposal : ask(mode)) {
      CudnnConfig config = read_config(proposal);
      if (std::ranges::find(configs, config.name(), &CudnnConfig::name) == configs.end()) {
        configs.push_back(std::move(config));
      }
    }
  }
  return configs;
}

Descriptor CudnnEngines::engine_numbered(int64_t number) const {
  Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  engine.set(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph_).set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, number);
  if (target_.description) engine.set(CUDNN_ATTR_ENGINE_DEVICEPROP, *target_.description);
  return engine.finalize();
}

std::optional<CudnnConfig> CudnnEngines::named(const std::string& name) const {
  if (!name.starts_with(kPrefix)) return std::nullopt;
  CudnnConfig config;
  std::istringstream text(name.substr(kPrefix.size()));
  text >> config.engine;
  for (int knob = 0; text.ignore(2) >> knob;) text.ignore(1) >> config.knobs[knob];
  if (config.name() != name) return std::nullopt;
  try {
    read_notes(engine_numbered(config.engine), config);
  } catch (const DeviceError&) {
    return std::nullopt;  // there is none of that number
  }
  return config;
}

Descriptor CudnnEngines::plan(const CudnnConfig& config) const {
  std::vector<Descriptor> knobs;
  for (const auto& [knob, value] : config.knobs) {
    knobs.push_back(Descriptor(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)
                        .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, knob)
                        .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, value)
                        .finalize());
  }
  Descriptor chosen(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  chosen.set(CUDNN_ATTR_ENGINECFG_ENGINE, engine_numbered(config.engine));
  if (!knobs.empty()) chosen.set(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, knobs);
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, chosen.finalize());
  if (target_.description) {
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, *target_.description);
  } else {
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, target_.handle);
  }
  return plan.finalize();
}

}  // namespace netlap::cuda
