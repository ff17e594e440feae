#include "models/train/update.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/ir/leaves.h"
#include "models/network.h"

namespace netlap {
namespace {

constexpr std::string_view kMomentum = "momentum";
constexpr std::string_view kFirstMoment = "first_moment";
constexpr std::string_view kSecondMoment = "second_moment";
constexpr std::string_view kAccumulated = "accumulated";

/// Gradients that overflow even at this scale do not overflow because of it.
constexpr double kSmallestScale = 0x1p-14;
constexpr double kLargestScale = 0x1p40;
constexpr double kUpdatesBeforeGrowth = 2000;

Value counter(Builder& b, const char* name) {
  return b.variable(name, Tensor::full({DType::I64, {}}, 0), false);
}

Value both(Builder& b, Value p, Value q) { return b.apply(Fn::And, {p, q}); }

Value is_finite(Builder& b, Value x) { return b.less(b.apply(Fn::Abs, {x}), HUGE_VAL); }

/// `step` counts from 0.
Value schedule_factor(Builder& b, const Schedule& schedule, Value step) {
  const auto warmup = static_cast<double>(schedule.warmup_steps);
  Value factor = b.scalar(1, b.dtype(step));
  if (schedule.kind == Schedule::Kind::Cosine) {
    const double length = static_cast<double>(schedule.total_steps) - warmup;
    const Value done = b.min(b.max(b.div(b.sub(step, warmup), length), 0.0), 1.0);
    factor = b.mul(b.add(b.apply(Fn::Cos, {b.mul(done, std::numbers::pi)}), 1.0), 0.5);
  } else if (schedule.kind == Schedule::Kind::Step) {
    const Value drops =
        b.apply(Fn::Floor, {b.div(b.add(step, 0.5), static_cast<double>(schedule.step_size))});
    factor = b.apply(Fn::Pow, {schedule.gamma, drops});
  }
  return warmup > 0 ? b.mul(factor, b.min(b.div(b.add(step, 1.0), warmup), 1.0)) : factor;
}

class UpdateWriter {
 public:
  UpdateWriter(Builder& b, const ParameterPack& pack, const TrainOptions& options, DType real)
      : b_(b), pack_(pack), options_(options), optimizer_(options.optimizer), real_(real) {}

  Value write(Value loss, const Values& scaled_gradients, Value loss_scale) {
    const auto period = static_cast<double>(options_.accumulate);
    const Value scale = loss_scale ? b_.cast(loss_scale, real_) : b_.scalar(1, real_);
    begin("gradient norm", "GradientNorm");
    const Values gradients = summed(scaled_gradients, b_.div(1 / period, scale));
    const Value norm = norm_of(gradients);

    begin("schedule and loss scale", "Schedule");
    const Value batches = counter(b_, kBatchCount);
    const Value finite = is_finite(b_, norm);
    const Value mendable =
        loss_scale ? b_.apply(Fn::Or, {finite, b_.less(kSmallestScale, scale)}) : finite;
    const Value sound = both(b_, is_finite(b_, loss), mendable);
    const Value due =
        period == 1 ? sound
                    : both(b_, sound, b_.equal(b_.apply(Fn::Rem, {batches, period}), period - 1));
    applies_ = both(b_, due, finite);
    const Tensor first_rate = Tensor::full({real_, {}}, optimizer_.learning_rate);
    rate_ = b_.mul(b_.variable(kLearningRate, first_rate, false),
                   schedule_factor(b_, options_.schedule, b_.cast(b_.div(batches, period), real_)));
    count_if(batches, sound);
    update_number_ = b_.add(b_.cast(counter(b_, kUpdateCount), real_), 1.0);
    count_if(counter(b_, kUpdateCount), applies_);
    if (uses_random_state(b_.graph())) count_if(counter(b_, kRandomState), sound);
    if (loss_scale) adapt(loss_scale, both(b_, due, b_.logical_not(finite)));
    const Value clip = options_.clip_norm > 0
                           ? b_.min(b_.div(options_.clip_norm, b_.add(norm, 1e-6)), 1.0)
                           : b_.scalar(1, real_);
    Values report = {loss, norm, rate_, scale, applies_, sound};
    for (Value& entry : report) entry = b_.reshape(b_.cast(entry, real_), {1});
    const Value reported = b_.concat(report, 0);

    begin(std::string(name_of(optimizer_.kind)), "Update");
    for (size_t i = 0; i < gradients.size(); ++i) {
      update_buffer(i, times(gradients[i], clip));
      if (period == 1) continue;
      const Value held = pack_.variable(b_, kAccumulated, i);
      b_.update(held, b_.where(due, 0.0, b_.where(sound, gradients[i], held)));
    }
    return reported;
  }

 private:
  void begin(std::string name, std::string op) {
    b_.set_origin(Origin({std::move(name), std::move(op), "optimizer"}, Phase::Update));
  }

  Value times(Value buffer, Value factor) {
    return b_.mul(buffer, b_.cast(factor, b_.dtype(buffer)));
  }

  void count_if(Value count, Value condition) {
    b_.update(count, b_.add(count, b_.cast(condition, DType::I64)));
  }

  /// Widened, unscaled, and added to those of the earlier batches of this update.
  Values summed(Values gradients, Value factor) {
    for (size_t i = 0; i < gradients.size(); ++i) {
      gradients[i] = times(b_.widen(gradients[i]), factor);
      if (options_.accumulate == 1) continue;
      gradients[i] = b_.add(pack_.variable(b_, kAccumulated, i), gradients[i]);
    }
    return gradients;
  }

  Value norm_of(const Values& gradients) {
    Value squares = b_.scalar(0, real_);
    for (const Value gradient : gradients) {
      const Value sum = b_.reshape(b_.sum(b_.mul(gradient, gradient), {0}), {});
      squares = b_.add(squares, b_.cast(sum, real_));
    }
    return b_.sqrt(squares);
  }

  void adapt(Value scale, Value overflowed) {
    const Value steady = counter(b_, kSteadyUpdates);
    const Value longer = b_.add(steady, b_.cast(applies_, DType::I64));
    const Value grows = b_.less_equal(kUpdatesBeforeGrowth, longer);
    const Value grown = b_.where(grows, b_.min(b_.mul(scale, 2.0), kLargestScale), scale);
    b_.update(scale, b_.where(overflowed, b_.mul(scale, 0.5), grown));
    b_.update(steady, b_.where(b_.apply(Fn::Or, {overflowed, grows}), 0.0, longer));
  }

  /// Returns what the Variable holds after the step.
  Value assign(Value variable, Value value) {
    const Value next = b_.where(applies_, value, variable);
    b_.update(variable, next);
    return next;
  }

  void update_buffer(size_t buffer, Value gradient) {
    const Value weights = pack_.variable(b_, ParameterPack::kWeights, buffer);
    const bool decoupled = optimizer_.kind == Optimizer::Kind::AdamW;
    const double decay = optimizer_.weight_decay.value_or(decoupled ? 0.01 : 0);
    Value start = weights;
    if (decay > 0 && decoupled) start = times(weights, b_.sub(1.0, b_.mul(rate_, decay)));
    if (decay > 0 && !decoupled) gradient = b_.add(gradient, b_.mul(weights, decay));
    const Value change = optimizer_.kind == Optimizer::Kind::Sgd ? sgd_change(buffer, gradient)
                                                                 : adam_change(buffer, gradient);
    const Value next = assign(weights, b_.sub(start, change));
    const Value working = pack_.variable(b_, ParameterPack::kWorkingCopy, buffer);
    if (working != weights) b_.update(working, b_.cast(next, b_.dtype(working)));
  }

  Value sgd_change(size_t buffer, Value gradient) {
    if (optimizer_.momentum == 0) return times(gradient, rate_);
    const Value held = pack_.variable(b_, kMomentum, buffer);
    const Value velocity = b_.add(b_.mul(held, optimizer_.momentum), gradient);
    assign(held, velocity);
    if (!optimizer_.nesterov) return times(velocity, rate_);
    return times(b_.add(gradient, b_.mul(velocity, optimizer_.momentum)), rate_);
  }

  Value moving_average(std::string_view role, size_t buffer, Value sample, double beta) {
    const Value held = pack_.variable(b_, role, buffer);
    const Value average = b_.add(held, b_.mul(b_.sub(sample, held), 1 - beta));
    assign(held, average);
    return average;
  }

  /// 1 - beta^n, by way of expm1 since FP32 would lose most digits of that difference.
  Value bias_correction(double beta) {
    if (beta == 0) return b_.scalar(1, real_);
    return b_.neg(b_.apply(Fn::Expm1, {b_.mul(update_number_, std::log(beta))}));
  }

  Value adam_change(size_t buffer, Value gradient) {
    const Value first = moving_average(kFirstMoment, buffer, gradient, optimizer_.beta1);
    const Value second =
        moving_average(kSecondMoment, buffer, b_.mul(gradient, gradient), optimizer_.beta2);
    const Value spread =
        times(b_.sqrt(second), b_.div(1.0, b_.sqrt(bias_correction(optimizer_.beta2))));
    return times(b_.div(first, b_.add(spread, optimizer_.epsilon)),
                 b_.div(rate_, bias_correction(optimizer_.beta1)));
  }

  Builder& b_;
  const ParameterPack& pack_;
  const TrainOptions& options_;
  const Optimizer& optimizer_;
  DType real_;
  Value applies_;
  Value rate_;
  Value update_number_;
};

}  // namespace

std::vector<std::string_view> optimizer_roles(const TrainOptions& options) {
  std::vector<std::string_view> roles;
  if (options.optimizer.kind != Optimizer::Kind::Sgd) roles = {kFirstMoment, kSecondMoment};
  if (options.optimizer.momentum > 0) roles.push_back(kMomentum);
  if (options.accumulate > 1) roles.push_back(kAccumulated);
  return roles;
}

bool uses_random_state(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.as<Variable>() && node.as<Variable>()->name == kRandomState;
  });
}

Value loss_scale_variable(Builder& b, const TrainOptions& options) {
  return b.variable(kLossScale, Tensor::full({DType::F32, {}}, options.loss_scale), false);
}

Value add_update(Builder& b, const ParameterPack& pack, const TrainOptions& options, Value loss,
                 const Values& gradients, Value loss_scale) {
  return UpdateWriter(b, pack, options, b.dtype(loss)).write(loss, gradients, loss_scale);
}

}  // namespace netlap
