#include "tools/explain/find_fp32.h"

#include <algorithm>
#include <numeric>

#include "runtime/base/notice.h"
#include "runtime/base/pattern.h"
#include "runtime/base/text.h"
#include "tools/explain/delta_debugging.h"

namespace netlap {
namespace {

/// Each compiles the model. A few culprits among a thousand layers take about half as many.
constexpr int kMostTries = 150;

std::vector<std::string> nodes_of(const std::vector<Probe>& probes,
                                  const std::vector<size_t>& layers) {
  std::vector<std::string> nodes;
  for (const size_t layer : layers) {
    const std::string& name = probes[layer].origin.sources().front().name;
    if (std::ranges::count(nodes, name) == 0) nodes.push_back(name);
  }
  return nodes;
}

}  // namespace

std::string Fp32Layers::pattern() const { return nodes.empty() ? "" : Pattern::exactly(nodes); }

Fp32Layers find_fp32_layers(const std::vector<Probe>& reference,
                            const std::function<bool(const std::string&)>& is_accurate) {
  std::vector<size_t> all(reference.size());
  std::iota(all.begin(), all.end(), 0);
  Fp32Layers best{.layers_in_all = nodes_of(reference, all).size()};
  if (is_accurate("")) return best;
  int tries = 0;
  const auto attempt = [&](std::vector<std::string> nodes) {
    if (nodes.empty() || ++tries > kMostTries) return;
    progress(fmt::format("trying {} layers in FP32", nodes.size()));
    if (is_accurate(Pattern::exactly(nodes))) best.nodes = std::move(nodes);
  };
  attempt(nodes_of(reference, layers_out_of_range(reference)));
  if (best.nodes.empty()) attempt(nodes_of(reference, all));
  best.suffice = !best.nodes.empty();
  remove_runs([&] { return best.nodes.size(); },
              [&](const std::vector<bool>& kept) {
                std::vector<std::string> fewer;
                for (size_t i = 0; i < kept.size(); ++i) {
                  if (kept[i]) fewer.push_back(best.nodes[i]);
                }
                attempt(std::move(fewer));
              });
  progress("");
  return best;
}

}  // namespace netlap
