#include "models/train/fit.h"

#include <cmath>

#include "models/data/loader.h"
#include "models/train/checkpoint.h"
#include "runtime/base/notice.h"
#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

std::string with_samples(const InputError& error, const Loader& loader) {
  return fmt::format("{}; the batch holds {}", error.what(), loader.describe_last());
}

class Fitting {
 public:
  Fitting(Trainer& trainer, const BatchOrder& training, const std::optional<BatchOrder>& validation,
          const FitOptions& options)
      : trainer_(trainer), training_(training), validation_(validation), options_(options) {}

  bool run() {
    open_checkpoints();
    trainer_.plan(training_.largest_types());
    Loader loader(training_, trainer_.device(), options_.workers, progress_.position);
    while (progress_.position < options_.batches) {
      if (options_.interrupted()) {
        progress("");
        save();
        return false;
      }
      train_on_next(loader);
      const bool ends_epoch = progress_.position % training_.batches_an_epoch() == 0;
      const bool reports = ends_epoch || progress_.position == options_.batches;
      const EpochReport report = summary();
      if (ends_epoch) progress_ = {progress_.position};
      if (options_.keep_checkpoints && (reports || is_checkpoint_step())) save();
      if (reports) finish_epoch(report);
    }
    return true;
  }

 private:
  /// What the clock has seen of this epoch.
  struct Timing {
    int64_t samples = 0;
    double waiting = 0;
    double computing = 0;
  };

  int64_t steps() const { return progress_.position / trainer_.training().accumulate; }
  bool ends_step() const { return progress_.position % trainer_.training().accumulate == 0; }

  bool is_checkpoint_step() const {
    return options_.checkpoint_steps > 0 && ends_step() && steps() % options_.checkpoint_steps == 0;
  }

  void open_checkpoints() {
    const std::string file = checkpoint_file(options_.checkpoint_folder).string();
    if (options_.keep_checkpoints) prepare_checkpoint_folder(options_.checkpoint_folder);
    std::error_code ignored;
    const bool exists = std::filesystem::exists(file, ignored);
    if (options_.resume && exists) {
      Checkpoint checkpoint = load_checkpoint(options_.checkpoint_folder, training_);
      trainer_.restore(std::move(checkpoint.state));
      progress_ = checkpoint.progress;
      notice(fmt::format("resuming from {} after step {}{}", file, steps(),
                         progress_.position < options_.batches ? "" : ", with nothing left to do"));
    } else if (options_.resume) {
      notice(fmt::format("there is no {} to resume from, so training starts afresh", file));
    } else if (exists && options_.keep_checkpoints) {
      fail("{} exists: go on from it with --resume, or remove it to start afresh", file);
    }
  }

  void save() {
    save_checkpoint(options_.checkpoint_folder, {trainer_.state(), progress_}, training_);
  }

  void train_on_next(Loader& loader) {
    const Stopwatch waiting;
    const Batch& batch = loader.next();
    timing_.waiting += waiting.seconds();
    try {
      trainer_.plan(batch_types(batch.tensors));
      const Stopwatch computing;
      last_ = trainer_.step(batch.tensors);
      timing_.computing += computing.seconds();
    } catch (const InputError& error) {
      fail("step {}: {}", steps() + 1, with_samples(error, loader));
    }
    timing_.samples += batch.samples;
    ++progress_.position;
    progress_.samples += batch.samples;
    progress_.loss_sum += last_.loss * static_cast<double>(batch.samples);
    progress_.skipped_steps += ends_step() && !last_.updated ? 1 : 0;
    options_.on_batch(last_);
    if (since_shown_.seconds() < 0.1) return;
    since_shown_ = {};
    const EpochReport report = summary();
    progress(fmt::format("epoch {}: {} of {} samples, loss {:.4f}, {:.0f} samples/s", report.epoch,
                         report.samples, training_.data().size(), report.loss,
                         report.samples_per_second));
  }

  EpochReport summary() const {
    const double seconds = timing_.waiting + timing_.computing;
    return {.epoch = ceil_div(progress_.position, training_.batches_an_epoch()),
            .steps = steps(),
            .samples = progress_.samples,
            .loss = progress_.loss_sum / static_cast<double>(progress_.samples),
            .skipped_steps = progress_.skipped_steps,
            .learning_rate = last_.learning_rate,
            .samples_per_second = static_cast<double>(timing_.samples) / seconds,
            .data_wait_share = timing_.waiting / seconds};
  }

  void finish_epoch(EpochReport report) {
    try {
      if (validation_) validate(report);
    } catch (const InputError& error) {
      fail("on the validation data: {}", error.what());
    }
    timing_ = {};
    progress("");
    if (trainer_.training().loss.kind == Loss::Kind::Bce && report.loss < 0) {
      notice("the loss is negative, so some targets lie outside [0, 1]");
    }
    if (!std::isfinite(report.validation_loss.value_or(0))) {
      notice("the validation loss is not finite: its data holds NaN, or the model overflows on it");
    }
    options_.on_epoch(report);
  }

  /// An interruption leaves the report without validation.
  void validate(EpochReport& report) {
    progress(fmt::format("epoch {}: validating", report.epoch));
    Loader loader(*validation_, trainer_.device(), options_.workers);
    Evaluation total;
    for (int64_t i = 0; i < validation_->batches_an_epoch(); ++i) {
      if (options_.interrupted()) return;
      const Batch& batch = loader.next();
      Evaluation part;
      try {
        part = trainer_.evaluate(batch.tensors);
      } catch (const InputError& error) {
        throw InputError(with_samples(error, loader));
      }
      total.loss += part.loss * static_cast<double>(batch.samples);
      total.labels += part.labels;
      total.correct += part.correct;
    }
    report.validation_loss = total.loss / static_cast<double>(validation_->data().size());
    if (total.labels == 0) return;
    report.validation_accuracy =
        static_cast<double>(total.correct) / static_cast<double>(total.labels);
  }

  Trainer& trainer_;
  const BatchOrder& training_;
  const std::optional<BatchOrder>& validation_;
  const FitOptions& options_;
  Progress progress_;
  Timing timing_;
  StepResult last_;
  Stopwatch since_shown_;
};

}  // namespace

bool fit(Trainer& trainer, const BatchOrder& training, const std::optional<BatchOrder>& validation,
         const FitOptions& options) {
  return Fitting(trainer, training, validation, options).run();
}

}  // namespace netlap
