#include "models/evaluate/scorer.h"

#include "graph/prepare.h"
#include "models/train/losses.h"

namespace netlap {
namespace {

/// See `BatchScores::ranks`.
Value rank_of(Builder& b, Value labels, Value scores, int64_t axis) {
  const Value numbers = b.cast(b.iota(b.shape(scores), axis), DType::I32);
  labels = b.cast(labels, DType::I32);
  const Value own = b.sum(b.where(b.equal(numbers, labels), scores, 0.0), {axis});
  const Value behind =
      b.where(b.less(numbers, labels), b.less(scores, own), b.less_equal(scores, own));
  return b.sum(b.cast(b.logical_not(behind), DType::I32), {axis});
}

}  // namespace

Scorer::Scorer(const std::shared_ptr<Backend>& backend, Loss loss, bool classes_last)
    : loss_(std::move(loss)),
      classes_last_(classes_last),
      compiler_(backend, {.tune = false}),
      residents_(backend->device()) {}

void Scorer::plan(const std::string& name, const TensorType& output, const BatchTypes& labels) {
  executable_ = nullptr;
  Builder b;
  const Value scores = b.input("netlap.output", output);
  b.output(name, scores);
  const LossValues loss = add_loss(b, loss_, labels, {.is_last = classes_last_});
  b.clear_outputs();
  b.output("loss", loss.loss);
  b.output("labels", loss.labels);
  b.output("correct", loss.correct);
  if (loss.wanted) {
    const Value wide = b.widen(scores);
    b.output("best", best_class(b, wide, loss.class_axis));
    b.output("ranks", rank_of(b, loss.wanted, wide, loss.class_axis));
    b.output("wanted", loss.wanted);
  } else if (loss_.kind == Loss::Kind::Ctc) {
    b.output("best", best_class(b, b.widen(scores), 2));
  }
  Graph graph = prepare(std::move(b).finish(), compiler_.options());
  executable_ = std::make_unique<Executable>(compiler_.compile(std::move(graph)), residents_);
  output_ = output;
  labels_ = labels;
  classes_ = loss.wanted ? output.shape[loss.class_axis] : 0;
  takes_numbers_ = loss.classes > 0;
}

BatchScores Scorer::score(const std::string& name, const Tensor& output,
                          const NamedTensors& labels) {
  if (!executable_ || output.type() != output_ || batch_types(labels) != labels_) {
    plan(name, output.type(), batch_types(labels));
  }
  if (takes_numbers_) expect_classes(labels.at(kTarget), classes_);
  std::vector<Tensor> inputs;
  for (const Port& port : executable_->program().inputs) {
    inputs.push_back(labels.contains(port.name) ? labels.at(port.name) : output);
  }
  const std::vector<Tensor> results = executable_->run(inputs);
  const auto number = [&](size_t i) { return results[i].to_vector<double>().at(0); };
  const auto numbers = [&](size_t i) {
    return i < results.size() ? results[i].to_vector<int64_t>() : std::vector<int64_t>();
  };
  return {.loss = number(0),
          .labels = number(1),
          .correct = number(2),
          .classes = classes_,
          .wanted = numbers(5),
          .ranks = numbers(4),
          .best = numbers(3)};
}

}  // namespace netlap
