#include "models/quantize/observer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/compiler.h"
#include "graph/ir/builder.h"
#include "graph/ir/leaves.h"
#include "graph/prepare.h"
#include "models/onnx/document.h"
#include "runtime/base/text.h"
#include "runtime/execute/executable.h"

namespace netlap {
namespace {

/// Of each tensor and batch. A few batches then resolve the 99.999th percentile.
constexpr int64_t kSampleElements = 1 << 18;
/// The least and the greatest element, a sample, and the channels' largest magnitudes.
constexpr size_t kOutputsOfTensor = 4;

void add_statistics(Builder& b, Value tensor, const Watched& watched) {
  if (watched.multiplier) tensor = b.mul(tensor, b.constant(watched.multiplier));
  const int64_t count = b.type(tensor).count();
  const Value x = b.cast(tensor, DType::F32);
  // A step that shares no factor with any axis visits every channel and position equally often.
  int64_t step = std::max<int64_t>(ceil_div(count, kSampleElements), 1);
  while (count > 0 && std::gcd(step, count) > 1) ++step;
  b.output("", b.reduce(Fn::Min, x, all_axes(b.rank(x))));
  b.output("", b.reduce(Fn::Max, x, all_axes(b.rank(x))));
  b.output("", b.slice(b.reshape(x, {count}), 0, 0, ceil_div(count, step), step));
  Axes others = all_axes(b.rank(x));
  std::erase(others, b.rank(x) + watched.axis);
  b.output("", b.reduce(Fn::Max, b.apply(Fn::Abs, {x}), others));
}

}  // namespace

struct Observer::State {
  Network network;  ///< whose outputs are the tensors
  Compiler compiler;
  std::map<std::string, Watched> watched;
  Residents residents{compiler.backend().device()};
  std::map<std::string, Observed> observed;
  std::unique_ptr<Executable> plan;
  /// The input types that the plan serves. Empty if values of the inputs shaped it too.
  std::vector<TensorType> planned_for;

  void make_plan(const NamedTensors& inputs) {
    std::vector<TensorType> types;
    for (const auto& [name, value] : inputs) types.push_back(value.type());
    if (plan && types == planned_for) return;
    plan.reset();
    Trace trace = network.trace(inputs);
    planned_for = trace.guarded || !trace.assumed.empty() ? std::vector<TensorType>() : types;
    Builder b(std::move(trace.graph));
    const std::vector<Output> tensors = b.graph().outputs;
    b.clear_outputs();
    auto tensor = tensors.begin();
    for (const auto& [name, how] : watched) add_statistics(b, (tensor++)->value, how);
    plan = std::make_unique<Executable>(
        compiler.compile(prepare(std::move(b).finish(), compiler.options())), residents);
  }
};

Observer::Observer(const Network& network, const std::map<std::string, Watched>& tensors,
                   std::shared_ptr<Backend> backend) {
  onnx::Document document = network.document();
  document.outputs.clear();
  document.body.outputs.clear();
  for (const auto& [name, watched] : tensors) {
    document.outputs.push_back({name, watched.dtype});
    document.body.outputs.push_back(name);
  }
  state_.reset(
      new State{Network(std::move(document)), {std::move(backend), {.tune = false}}, tensors});
  for (const auto& [name, watched] : tensors) state_->observed[name];
}

Observer::Observer(Observer&&) noexcept = default;
Observer& Observer::operator=(Observer&&) noexcept = default;
Observer::~Observer() = default;

void Observer::observe(const NamedTensors& inputs) {
  state_->make_plan(inputs);
  std::vector<Tensor> ordered;
  for (const Port& port : state_->plan->program().inputs) ordered.push_back(inputs.at(port.name));
  const std::vector<Tensor> results = state_->plan->run(ordered);
  const Tensor* result = results.data();
  for (auto& [name, observed] : state_->observed) {
    const double least = result[0].values<float>()[0];
    const double greatest = result[1].values<float>()[0];
    if (result[2].count() > 0 && !(std::isfinite(least) && std::isfinite(greatest))) {
      fail("\"{}\" is not finite, so it has no range to quantise", name);
    }
    observed.least = std::min(observed.least, least);
    observed.greatest = std::max(observed.greatest, greatest);
    observed.magnitudes.add(result[2].values<float>());
    const std::span<const float> largest = result[3].values<float>();
    observed.largest.resize(largest.size());
    std::ranges::transform(largest, observed.largest, observed.largest.begin(), std::ranges::max);
    result += kOutputsOfTensor;
  }
}

const Observed& Observer::of(const std::string& tensor) const {
  return state_->observed.at(tensor);
}

}  // namespace netlap
