#include "graph/tune/selection.h"

#include <algorithm>

#include "runtime/base/text.h"

namespace netlap {
namespace {

bool names(const Pin& pin, const Origin& origin) {
  return std::ranges::any_of(origin.sources(), [&](const Source& source) {
    return source.name == pin.node || (!source.module.empty() && source.module == pin.node);
  });
}

}  // namespace

Selection::Selection(std::shared_ptr<Backend> backend, CompileOptions options)
    : backend_(std::move(backend)),
      options_(std::move(options)),
      tuner_(backend_->device(), options_.tune_budget_seconds) {}

bool Selection::measures() const {
  return options_.tune && !options_.deterministic &&
         backend_->device().info().kind != DeviceKind::Cpu;
}

std::vector<Engine> Selection::engines(const Call& call) const {
  std::vector<Engine> engines = backend_->engines(call);
  std::erase_if(engines, [&](const Engine& engine) { return !objection_to(engine).empty(); });
  return engines;
}

std::string_view Selection::objection_to(const Engine& engine) const {
  if (engine.tensor_cores && !options_.tensor_ops) return "it uses tensor cores, which are off";
  return !engine.deterministic && options_.deterministic ? "it is not deterministic" : "";
}

Concurrency Selection::concurrency() const {
  const bool on_cpu = backend_->device().info().kind == DeviceKind::Cpu;
  return on_cpu ? Concurrency::Serial : Concurrency::Branches;
}

std::string Selection::key_for(const std::string& work) const {
  if (options_.workspace_limit == CompileOptions().workspace_limit) return work;
  return fmt::format("{} workspace<={}", work, options_.workspace_limit);
}

std::vector<std::string> Selection::pinned(const Origin& origin) const {
  std::vector<std::string> candidates;
  for (const Pin& pin : options_.pins) {
    if (names(pin, origin)) candidates.push_back(pin.candidate);
  }
  return candidates;
}

void Selection::mark_met(const Origin& origin, const std::string& candidate) {
  for (size_t i = 0; i < options_.pins.size(); ++i) {
    if (names(options_.pins[i], origin) && options_.pins[i].candidate == candidate) met_.insert(i);
  }
}

void Selection::expect_pins_met() const {
  for (size_t i = 0; i < options_.pins.size(); ++i) {
    if (met_.contains(i)) continue;
    fail("the pin cannot be met: no node or module \"{}\" has a candidate \"{}\"",
         options_.pins[i].node, options_.pins[i].candidate);
  }
}

std::optional<std::string> Selection::saved(const std::string& key, const Origin& origin) const {
  if (options_.choices.empty()) return std::nullopt;
  const auto found = options_.choices.find(key);
  if (found == options_.choices.end()) {
    fail("{}: the saved choices have none for {}; were they saved for other shapes or options?",
         origin.label(), key);
  }
  return found->second;
}

double tolerance_for(DType dtype, bool tf32) {
  if (dtype == DType::BF16) return 1e-2;
  if (tf32) return 2e-3;
  if (dtype == DType::F16) return 1e-3;
  return dtype == DType::F64 ? 1e-10 : 5e-5;
}

}  // namespace netlap
