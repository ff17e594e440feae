#include "models/evaluate/scorer.h"

#include "graph/prepare.h"
#include "models/train/losses.h"

namespace netlap {
namespace {

/// The first of the highest scores.
Value best_class(Builder& b, Value scores, int64_t axis) {
  const Value numbers = b.cast(b.iota(b.shape(scores), axis), DType::I32);
  const Value below = b.less(scores, b.reduce(Fn::Max, scores, {axis}));
  const auto last = static_cast<double>(b.shape(scores)[axis] - 1);
  return b.reduce(Fn::Min, b.where(below, last, numbers), {axis});
}

/// See `BatchScores::ranks`.
Value rank_of(Builder& b, Value labels, Value scores, int64_t axis) {
  const Value numbers = b.cast(b.iota(b.shape(scores), axis), DType::I32);
  labels = b.cast(b.reshape(labels, reduced_shape(b.shape(scores), {axis})), DType::I32);
  const Value own = b.sum(b.where(b.equal(numbers, labels), scores, 0.0), {axis});
  const Value behind =
      b.where(b.less(numbers, labels), b.less(scores, own), b.less_equal(scores, own));
  return b.sum(b.cast(b.logical_not(behind), DType::I32), {axis});
}

CompileOptions untuned() {
  CompileOptions options;
  options.tune = false;
  return options;
}

}  // namespace

Scorer::Scorer(const std::shared_ptr<Backend>& backend, Loss loss)
    : loss_(std::move(loss)), compiler_(backend, untuned()), residents_(backend->device()) {}

void Scorer::plan(const std::string& name, const TensorType& output, const BatchTypes& labels) {
  executable_ = nullptr;
  Builder b;
  const Value scores = b.input("netlap.output", output);
  b.output(name, scores);
  const LossValues loss = add_loss(b, loss_, labels);
  b.clear_outputs();
  b.output("loss", loss.loss);
  if (loss.classes > 0) {
    const Value wide = b.widen(scores);
    b.output("best", best_class(b, wide, loss.class_axis));
    b.output("ranks", rank_of(b, b.input(kTarget, labels.at(kTarget)), wide, loss.class_axis));
  } else if (loss_.kind == Loss::Kind::Ctc) {
    b.output("best", best_class(b, b.widen(scores), 2));
  }
  Graph graph = prepare(std::move(b).finish(), compiler_.options());
  executable_ = std::make_unique<Executable>(compiler_.compile(std::move(graph)), residents_);
  output_ = output;
  labels_ = labels;
  classes_ = loss.classes;
}

BatchScores Scorer::score(const std::string& name, const Tensor& output,
                          const NamedTensors& labels) {
  if (!executable_ || output.type() != output_ || batch_types(labels) != labels_) {
    plan(name, output.type(), batch_types(labels));
  }
  if (classes_ > 0) expect_classes(labels.at(kTarget), classes_);
  std::vector<Tensor> inputs;
  for (const Port& port : executable_->program().inputs) {
    inputs.push_back(labels.contains(port.name) ? labels.at(port.name) : output);
  }
  const std::vector<Tensor> results = executable_->run(inputs);
  BatchScores scores{results[0].to_vector<double>().at(0), classes_};
  if (results.size() > 1) scores.best = results[1].to_vector<int64_t>();
  if (results.size() > 2) scores.ranks = results[2].to_vector<int64_t>();
  return scores;
}

}  // namespace netlap
