#include "tools/explain/shrink.h"

#include <algorithm>

#include "models/model.h"
#include "models/onnx/cutter.h"
#include "tools/explain/delta_debugging.h"

namespace netlap {
namespace {

/// Runs `source` for the part's inputs and outputs alone, so that no other activation is kept.
Reproducer with_values(onnx::Document part, onnx::Document source, const NamedTensors& inputs) {
  source.outputs = part.outputs;
  source.outputs.insert(source.outputs.end(), part.inputs.begin(), part.inputs.end());
  source.body.outputs.clear();
  for (const Signature& output : source.outputs) source.body.outputs.push_back(output.name);
  Model reference(Network(std::move(source)), "cpu", {.precision = Precision::Fp32});
  onnx::TestData data{.outputs = reference.run(inputs)};
  for (size_t i = 0; i < part.inputs.size(); ++i) {
    data.inputs[part.inputs[i].name] = data.outputs[part.outputs.size() + i];
  }
  data.outputs.resize(part.outputs.size());
  return {Network(std::move(part)), std::move(data)};
}

/// The smallest failing model so far.
class Search {
 public:
  Search(Reproducer failing, std::function<bool(const Reproducer&)> shows_fault)
      : best_(std::move(failing)), shows_fault_(std::move(shows_fault)) {
    cutter_.emplace(document(), best_.data.inputs);
  }

  const Reproducer& best() const { return best_; }
  size_t size() const { return document().body.operations.size(); }

  void drop_constants() {
    std::vector<bool> kept;
    for (const onnx::Operation& operation : document().body.operations) {
      kept.push_back(!cutter_->is_constant(operation));
    }
    attempt(kept);
  }

  void attempt(const std::vector<bool>& kept) {
    const auto count = static_cast<size_t>(std::ranges::count(kept, true));
    if (count == 0 || count == size()) return;
    onnx::Document part;
    try {
      part = cutter_->cut(kept, document().name);
    } catch (const InputError&) {
      return;  // a sequence crosses the cut
    }
    Reproducer smaller = with_values(std::move(part), document(), best_.data.inputs);
    if (!shows_fault_(smaller)) return;
    cutter_.reset();
    best_ = std::move(smaller);
    cutter_.emplace(document(), best_.data.inputs);
  }

 private:
  const onnx::Document& document() const { return best_.network.document(); }

  Reproducer best_;
  std::function<bool(const Reproducer&)> shows_fault_;
  std::optional<onnx::Cutter> cutter_;
};

}  // namespace

Reproducer whole_model(const Network& network, const NamedTensors& inputs) {
  network.expect_supported();
  const onnx::Document& document = network.document();
  onnx::Cutter cutter(document, inputs);
  if (cutter.draws_random_numbers()) {
    fail("{} draws random numbers, so stored outputs cannot check it", network.name());
  }
  if (document.body.operations.empty()) fail("{} has no nodes", network.name());
  const std::vector<bool> all(document.body.operations.size(), true);
  return with_values(cutter.cut(all, document.name), document, inputs);
}

Reproducer shrink(Reproducer failing, const std::function<bool(const Reproducer&)>& shows_fault) {
  Search search(std::move(failing), shows_fault);
  search.drop_constants();
  remove_runs([&] { return search.size(); },
              [&](const std::vector<bool>& kept) { search.attempt(kept); });
  return search.best();
}

}  // namespace netlap
