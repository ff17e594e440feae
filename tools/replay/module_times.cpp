#include "tools/replay/module_times.h"

#include <cmath>
#include <numeric>

#include "runtime/base/disjoint_sets.h"
#include "runtime/base/text.h"

namespace netlap::replay {
namespace {

constexpr size_t kPhases = 3;

/// For a capture without the framework's module calls: one call per layer of the profile.
std::vector<ModuleCall> layers_of(const ProfileRecord& record) {
  std::vector<ModuleCall> calls(1);
  std::map<std::string, size_t> numbers;
  for (const OpRecord& op : record.ops) {
    const auto [entry, is_new] = numbers.emplace(op.layer(), calls.size());
    if (is_new) calls.push_back({op.layer()});
    calls[entry->second].nodes.push_back(op.name());
  }
  return calls;
}

/// For each launch, the calls that it works for, as `call * kPhases + phase`. Never empty.
std::vector<std::vector<size_t>> places_of(const ProfileRecord& record,
                                           const std::vector<ModuleCall>& calls, bool first_only) {
  std::map<std::string, size_t> owners;
  for (size_t call = 0; call < calls.size(); ++call) {
    for (const std::string& node : calls[call].nodes) owners[node] = call;
  }
  std::vector<std::vector<size_t>> places;
  for (const OpRecord& op : record.ops) {
    std::vector<size_t>& own = places.emplace_back();
    const auto phase = static_cast<size_t>(op.phase());
    for (const std::string& node : first_only ? std::vector{op.name()} : op.nodes()) {
      // A framework's optimizer works on all modules at once.
      if (op.phase() == Phase::Update || !owners.contains(node)) continue;
      own.push_back(owners[node] * kPhases + phase);
    }
    if (own.empty()) own.push_back(phase);
  }
  return places;
}

}  // namespace

void Work::add(const KernelTime& kernel) {
  seconds += kernel.seconds;
  if (const auto same = std::ranges::find(kernels, kernel.name, &KernelTime::name);
      same != kernels.end()) {
    same->seconds += kernel.seconds;
  } else {
    kernels.push_back(kernel);
  }
  std::ranges::stable_sort(kernels, std::greater(), &KernelTime::seconds);
}

std::vector<ModuleTimes> times_by_module(const ProfileRecord& record,
                                         const FrameworkRun* framework) {
  const std::vector<ModuleCall> calls = framework ? framework->calls : layers_of(record);
  const std::vector<std::vector<size_t>> places = places_of(record, calls, !framework);
  DisjointSets groups(static_cast<int64_t>(calls.size() * kPhases));
  for (const std::vector<size_t>& own : places) {
    for (const size_t place : own) groups.unite(own[0], place);
  }

  std::vector<ModuleTimes> rows(calls.size() * kPhases);
  for (size_t place = 0; place < rows.size(); ++place) {
    const ModuleCall& call = calls[place / kPhases];
    ModuleTimes& row = rows[groups.find(place)];
    row.phase = static_cast<Phase>(place % kPhases);
    if (std::ranges::count(row.modules, call.module) == 0) row.modules.push_back(call.module);
    for (const KernelTime& kernel : call.kernels[place % kPhases]) row.framework.add(kernel);
  }
  for (size_t i = 0; i < places.size(); ++i) {
    const OpRecord& op = record.ops[i];
    const std::string kernels = join(op.kernels, " + ");
    rows[groups.find(places[i][0])].netlap.add(
        {kernels.empty() ? op.info.op + " " + op.info.engine : kernels, op.seconds});
  }
  std::erase_if(rows, [](const ModuleTimes& row) {
    return row.framework.kernels.empty() && row.netlap.kernels.empty();
  });
  std::ranges::stable_sort(rows, std::greater(),
                           [](const ModuleTimes& row) { return std::abs(row.gap()); });
  return rows;
}

}  // namespace netlap::replay
