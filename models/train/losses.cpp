#include "models/train/losses.h"

#include <algorithm>
#include <cmath>

#include "models/train/padded_classes.h"
#include "ops/primitives/ctc.h"
#include "ops/primitives/norm.h"
#include "ops/primitives/views.h"
#include "runtime/base/text.h"
#include "runtime/tensor/random.h"

namespace netlap {
namespace {

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// Whether two shapes differ only by axes of size 1, as [64] and [64,1] do.
bool agree(const Shape& a, const Shape& b) { return without_ones(a) == without_ones(b); }

/// The preferred axis, or else axis 1 as in PyTorch, or else the last, as sequence models have it.
std::optional<int64_t> class_axis(const Shape& scores, const Shape& labels, int64_t preferred) {
  const int64_t rank = std::ssize(scores);
  for (const int64_t axis : {preferred, int64_t{1}, rank - 1}) {
    if (rank >= 2 && agree(reduced_shape(scores, {axis}), labels)) return axis;
  }
  return std::nullopt;
}

/// What a sigmoid made `y` of, seen through casts and reshapes; null if none did.
Value logits_behind(const Builder& b, Value y) {
  for (;; y = b.producer(y).input(0)) {
    const auto* op = b.producer(y).as<Pointwise>();
    if (op && op->fn == Fn::Sigmoid) return b.producer(y).input(0);
    if (!(op && op->fn == Fn::Cast) && !b.producer(y).as<Reshape>()) return {};
  }
}

/// What a softmax along `axis` made `y` of, seen through casts; `y` itself if none did.
Value scores_behind(Builder& b, Value y, int64_t axis) {
  for (Value at = y;; at = b.producer(at).input(0)) {
    const auto* softmax = b.producer(at).as<Softmax>();
    if (softmax && softmax->axis == axis) return b.widen(b.producer(at).input(0));
    const auto* op = b.producer(at).as<Pointwise>();
    if (!op || op->fn != Fn::Cast) return y;
  }
}

class LossWriter {
 public:
  LossWriter(Builder& b, const Loss& loss, const BatchTypes& batch, ClassLayout classes)
      : b_(b),
        loss_(loss),
        batch_(batch),
        layout_(classes),
        output_(scored_output(b.graph(), loss)) {
    if (!is_float(b.dtype(output_.value))) reject_output("floats");
    y_ = b.widen(output_.value);
    result_.labels = result_.correct = b.scalar(0, b.dtype(y_));
  }

  LossValues write() {
    result_.loss = value();
    return result_;
  }

 private:
  Value value() {
    switch (loss_.kind) {
      case Loss::Kind::CrossEntropy: return cross_entropy();
      case Loss::Kind::Mse: return mean(b_.apply(Fn::Pow, {b_.sub(y_, dense_target()), 2.0}));
      case Loss::Kind::L1: return mean(b_.apply(Fn::Abs, {b_.sub(y_, dense_target())}));
      case Loss::Kind::Bce: return binary_cross_entropy();
      case Loss::Kind::Ctc: return ctc();
      case Loss::Kind::Output: break;
    }
    const Value loss = mean(y_);
    if (b_.type(y_).count() == 1) count_as_mean_of_batch(loss);
    return loss;
  }

  /// A model that gives one number has taken the mean over the samples itself.
  void count_as_mean_of_batch(Value loss) {
    if (batch_.empty() || batch_.begin()->second.rank() == 0) return;
    const auto rows = static_cast<double>(batch_.begin()->second.shape[0]);
    result_.weight = b_.scalar(rows, b_.dtype(loss));
    result_.total = b_.mul(loss, rows);
  }

  [[noreturn]] void reject_output(std::string_view expected) const {
    fail("{} needs {}, but output \"{}\" is {}", name_of(loss_), expected, output_.name,
         to_string(b_.type(output_.value)));
  }

  [[noreturn]] void reject_target(std::string_view expected) const {
    fail("{} of output \"{}\", {}, needs {}, but \"{}\" is {}", name_of(loss_), output_.name,
         to_string(b_.type(output_.value)), expected, kTarget, to_string(batch_.at(kTarget)));
  }

  Value input(const char* name) {
    const auto found = batch_.find(name);
    if (found == batch_.end()) fail("{} needs \"{}\" in each batch", name_of(loss_), name);
    return b_.input(name, found->second);
  }

  Value dense_target() {
    const Value target = input(kTarget);
    if (!agree(b_.shape(target), b_.shape(y_))) reject_target("a target of that shape");
    return b_.cast(b_.reshape(target, b_.shape(y_)), b_.dtype(y_));
  }

  Value total(Value x) { return b_.reshape(b_.sum(x, all_axes(b_.rank(x))), {}); }

  /// `x` times each sample's weight.
  Value weighted(Value x) {
    if (!batch_.contains(kSampleWeight) || b_.rank(x) == 0) return x;
    Shape column(b_.rank(x), 1);
    column[0] = b_.shape(x)[0];
    return b_.mul(x, b_.cast(b_.reshape(input(kSampleWeight), column), b_.dtype(x)));
  }

  Value mean(Value terms) {
    result_.total = total(weighted(terms));
    result_.weight = batch_.contains(kSampleWeight)
                         ? total(weighted(b_.full(b_.type(terms), 1)))
                         : b_.scalar(static_cast<double>(b_.type(terms).count()), b_.dtype(terms));
    return b_.div(result_.total, result_.weight);
  }

  Value cross_entropy() {
    if (b_.rank(y_) < 2) reject_output("scores [samples, classes, ...]");
    const Value target = input(kTarget);
    const int64_t preferred = layout_.is_last ? b_.rank(y_) - 1 : 1;
    if (const auto axis = class_axis(b_.shape(y_), b_.shape(target), preferred)) {
      const Shape labels = reduced_shape(b_.shape(y_), {*axis});
      return class_entropy(b_.cast(b_.reshape(target, labels), DType::I64), *axis);
    }
    if (b_.shape(target) != b_.shape(y_)) reject_target("a class a sample, or probabilities");
    return probability_entropy(dense_target(), preferred);
  }

  Value probability_entropy(Value target, int64_t axis) {
    result_.class_axis = axis;
    result_.wanted = best_class(b_, target, axis);
    const Value is_right = b_.equal(best_class(b_, y_, axis), result_.wanted);
    count_labels(b_.full({b_.dtype(y_), b_.shape(is_right)}, 1), is_right);
    const Value logs = b_.emit(Softmax{axis, true}, {scores_behind(b_, y_, axis)});
    return mean(b_.neg(smoothed(b_.sum(b_.mul(target, logs), {axis}), logs, axis)));
  }

  /// `counts` is 1 for each label that counts, and else 0.
  void count_labels(Value counts, Value is_right) {
    counts = weighted(counts);
    result_.labels = total(counts);
    result_.correct = total(b_.where(is_right, counts, 0.0));
  }

  Value smoothed(Value picked, Value logs, int64_t axis) {
    const double share = loss_.label_smoothing;
    if (share == 0) return picked;
    const auto classes = static_cast<double>(b_.shape(y_)[axis]);
    if (b_.shape(logs) != b_.shape(y_)) {
      logs = b_.where(b_.less(b_.iota(b_.shape(logs), axis), classes), logs, 0.0);
    }
    const Value mean = b_.div(b_.sum(logs, {axis}), classes);
    return b_.add(b_.mul(picked, 1 - share), b_.mul(mean, share));
  }

  /// Picks by comparison, not with a Gather, so that it and its gradient fuse with the softmax.
  Value class_entropy(Value labels, int64_t axis) {
    const DType real = b_.dtype(y_);
    result_.classes = b_.shape(y_)[axis];
    result_.class_axis = axis;
    result_.wanted = labels;
    const Value y = layout_.may_pad && axis == b_.rank(y_) - 1 ? with_padded_classes(b_, y_) : y_;
    const Value classes = b_.cast(b_.iota(b_.shape(y), axis), DType::I32);
    const Value wanted = b_.cast(labels, DType::I32);
    // With the labels counted first, one kernel can take the softmax and write its gradient.
    const Value counts = weighted(b_.cast(b_.less_equal(0.0, labels), real));
    result_.labels = total(counts);
    const Value logs = b_.emit(Softmax{axis, true}, {scores_behind(b_, y, axis)});
    const Value picked = b_.sum(b_.where(b_.equal(classes, wanted), logs, 0.0), {axis});

    const Value below_best = b_.less(y, b_.reduce(Fn::Max, y, {axis}));
    const Value best = b_.reduce(
        Fn::Min, b_.where(below_best, static_cast<double>(result_.classes), classes), {axis});
    result_.correct = total(b_.where(b_.equal(best, wanted), counts, 0.0));
    result_.total = b_.neg(total(b_.mul(smoothed(picked, logs, axis), counts)));
    result_.weight = result_.labels;
    return b_.div(result_.total, b_.max(result_.weight, kLeastWeight));
  }

  Value binary_cross_entropy() {
    const Value behind = logits_behind(b_, y_);
    const Value z = behind ? b_.cast(b_.reshape(behind, b_.shape(y_)), b_.dtype(y_)) : y_;
    const Value tail = b_.apply(Fn::Log1p, {b_.exp(b_.neg(b_.apply(Fn::Abs, {z})))});
    const Value target = dense_target();
    // Only a target of zeros and ones has labels that can be right or wrong.
    const Value is_label = b_.cast(b_.equal(b_.mul(target, target), target), b_.dtype(y_));
    count_labels(b_.mul(is_label, b_.reduce(Fn::Min, is_label, all_axes(b_.rank(y_)))),
                 b_.equal(b_.cast(b_.less(0.0, z), b_.dtype(y_)), target));
    return mean(b_.add(b_.sub(b_.max(z, 0.0), b_.mul(z, target)), tail));
  }

  Value ctc() {
    if (b_.rank(y_) != 3) reject_output("scores [samples, frames, classes]");
    const auto most = static_cast<double>(b_.shape(y_)[1]);
    Value frames = b_.full({DType::F32, {b_.shape(y_)[0]}}, most);
    if (batch_.contains(kInputShare)) {
      frames = b_.apply(Fn::Round, {b_.mul(frames, b_.cast(input(kInputShare), DType::F32))});
    }
    const Value lengths = b_.cast(input(kTargetLength), DType::I64);
    const Value each = b_.emit(
        CtcLoss{loss_.blank}, {b_.emit(Softmax{2, true}, {y_}), b_.cast(input(kTarget), DType::I64),
                               b_.cast(frames, DType::I64), lengths});
    return mean(b_.div(each, b_.max(b_.cast(lengths, b_.dtype(y_)), 1.0)));
  }

  Builder& b_;
  const Loss& loss_;
  const BatchTypes& batch_;
  ClassLayout layout_;
  Output output_;
  Value y_;
  LossValues result_;
};

}  // namespace

const Output& scored_output(const Graph& graph, const Loss& loss) {
  const auto found = std::ranges::find_if(graph.outputs, [&](const Output& output) {
    return loss.output.empty() || output.name == loss.output;
  });
  if (found != graph.outputs.end()) return *found;
  fail("the model has no output \"{}\" to take the loss of; it has {}", loss.output,
       join(graph.outputs, ", ", [](const Output& output) { return '"' + output.name + '"'; }));
}

Value best_class(Builder& b, Value scores, int64_t axis) {
  const Value numbers = b.cast(b.iota(b.shape(scores), axis), DType::I32);
  const Value below = b.less(scores, b.reduce(Fn::Max, scores, {axis}));
  const auto last = static_cast<double>(b.shape(scores)[axis] - 1);
  return b.reduce(Fn::Min, b.where(below, last, numbers), {axis});
}

LossValues add_loss(Builder& b, const Loss& loss, const BatchTypes& batch, ClassLayout classes) {
  b.set_origin(Origin({name_of(loss), "Loss", "loss"}));
  return LossWriter(b, loss, batch, classes).write();
}

void expect_classes(const Tensor& target, int64_t classes) {
  for (const double label : target.to_vector<double>()) {
    const bool known = label >= 0 && label < static_cast<double>(classes);
    if ((known && label == std::floor(label)) || label == kIgnoredClass) continue;
    fail("\"{}\" holds class {}, but the model scores classes 0 to {}", kTarget, label,
         classes - 1);
  }
}

BatchTypes target_types(const Loss& loss, const TensorType& output) {
  const Shape& shape = output.shape;
  if (loss.kind == Loss::Kind::Output) return {};
  if (loss.kind == Loss::Kind::CrossEntropy && output.rank() >= 2) {
    Shape labels = shape;
    labels.erase(labels.begin() + (output.rank() == 3 ? 2 : 1));
    return {{kTarget, {DType::I64, labels}}};
  }
  if (loss.kind == Loss::Kind::Ctc && output.rank() == 3) {
    return {{kTarget, {DType::I64, {shape[0], std::max<int64_t>(shape[1] / 4, 1)}}},
            {kTargetLength, {DType::I64, {shape[0]}}}};
  }
  return {{kTarget, {widened(output.dtype), shape}}};
}

NamedTensors random_targets(const Loss& loss, const TensorType& output, uint64_t seed) {
  const BatchTypes types = target_types(loss, output);
  if (types.empty()) return {};
  const TensorType& target = types.at(kTarget);
  const auto below = [&](int64_t end) {
    return random_uniform(target, seed, 0, static_cast<double>(end));
  };
  const Shape& shape = output.shape;
  if (types.contains(kTargetLength)) {
    const Tensor text = below(shape[2] - 1);
    for (int64_t& label : text.values<int64_t>()) label += label >= loss.blank ? 1 : 0;
    const auto length = static_cast<double>(target.shape[1]);
    return {{kTarget, text}, {kTargetLength, Tensor::full(types.at(kTargetLength), length)}};
  }
  return {{kTarget, below(target.shape == shape ? 1 : shape[*class_axis(shape, target.shape, 1)])}};
}

}  // namespace netlap
