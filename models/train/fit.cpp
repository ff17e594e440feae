#include "models/train/fit.h"

#include <cmath>

#include "models/data/loader.h"
#include "models/train/checkpoint_keeper.h"
#include "models/train/find_non_finite.h"
#include "models/train/update.h"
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
      : trainer_(trainer),
        training_(training),
        validation_(validation),
        options_(options),
        checkpoints_(trainer, training, options.checkpoint_folder) {}

  FitResult run() {
    start();
    FitResult result;
    try {
      if (train()) {
        options_.on_finish();
        return {.finished = true};
      }
    } catch (...) {
      result.error = std::current_exception();
    }
    if (!result.error || trained_batches_ > 0) rescue(result);
    return result;
  }

 private:
  /// What the clock has seen of this epoch.
  struct Timing {
    int64_t samples = 0;
    double waiting = 0;
    double computing = 0;
  };

  int64_t steps() const { return trained_batches_ / trainer_.training().accumulate; }
  bool ends_step() const { return trained_batches_ % trainer_.training().accumulate == 0; }
  bool ends_epoch() const { return progress_.position % training_.batches_an_epoch() == 0; }
  bool is_done() const {
    return progress_.position >= options_.batches || steps() >= options_.steps;
  }

  /// The device counts them in the step itself, so this also tells whether a failed step was
  /// applied.
  int64_t batches_on_device() const {
    return trainer_.lazy_state().at(kBatchCount).fetch().to_vector<int64_t>().at(0);
  }

  bool is_checkpoint_step() const {
    return options_.checkpoint_steps > 0 && ends_step() && steps() % options_.checkpoint_steps == 0;
  }

  void start() {
    const std::string file = checkpoint_file(options_.checkpoint_folder).string();
    if (options_.keep_checkpoints) prepare_checkpoint_folder(options_.checkpoint_folder);
    const bool exists = checkpoints_.has_file();
    if (options_.resume && exists) {
      progress_ = checkpoints_.resume();
    } else if (options_.resume) {
      notice(fmt::format("there is no {} to resume from, so training starts afresh", file));
    } else if (exists && options_.keep_checkpoints) {
      fail("{} exists: go on from it with --resume, or remove it to start afresh", file);
    } else if (exists) {
      notice(fmt::format("{} exists, but without --resume training starts afresh", file));
    }
    trainer_.plan(training_.largest_types());
    if (!options_.resume || !exists) return;
    trained_batches_ = batches_on_device();
    notice(fmt::format("resuming from {} after step {}{}", file, steps(),
                       is_done() ? ", with nothing left to do" : ""));
  }

  /// False if it was interrupted.
  bool train() {
    Loader loader(training_, trainer_.device(), options_.workers, progress_.position);
    while (!is_done()) {
      if (options_.interrupted()) return false;
      train_on_next(loader);
      const bool reports = ends_epoch() || is_done();
      const EpochReport report = summary();
      if (ends_epoch()) progress_ = {progress_.position};
      if (options_.keep_checkpoints && (reports || is_checkpoint_step())) {
        checkpoints_.save(progress_);
      }
      if (reports) finish_epoch(report);
    }
    return true;
  }

  /// Saves first and speaks afterwards, since the output may be what failed.
  void rescue(FitResult& result) {
    bool was_applied = false;
    try {
      was_applied = batches_on_device() > trained_batches_;
      if (was_applied) {
        ++trained_batches_;
        ++progress_.position;
        if (ends_epoch()) progress_ = {progress_.position};
      }
      result.checkpoint_folder = checkpoints_.rescue(progress_, was_applied || met_non_finite_);
    } catch (const std::exception& error) {
      notice(fmt::format("no checkpoint could be saved after step {}: {}", steps(), error.what()));
      if (!result.error) result.error = std::current_exception();
      return;
    }
    const std::string folder = result.checkpoint_folder.string();
    const bool moved = result.checkpoint_folder != options_.checkpoint_folder;
    notice(fmt::format("{}; saved {} after step {}{}; to go on, repeat the command with --resume{}",
                       result.error ? "stopped" : "interrupted", checkpoint_file(folder).string(),
                       steps(), was_applied ? ", which includes the batch that failed" : "",
                       moved ? " and --checkpoint " + folder : ""));
  }

  /// `count` is of those that this pass over `data` has met so far.
  void skip_unreadable(const Batch& batch, const Dataset& data, int64_t& count) {
    for (const UnreadableSample& sample : batch.unreadable) {
      checkpoints_.note_bad_samples();
      options_.on_unreadable(sample);
      expect_few_unreadable(++count, data.size(), options_.most_unreadable, sample.reason);
      notice("skipping a sample: " + sample.reason);
    }
  }

  void train_on_next(Loader& loader) {
    const double seconds_before = timing_.waiting + timing_.computing;
    const Stopwatch waiting;
    const Batch& batch = loader.next();
    timing_.waiting += waiting.seconds();
    skip_unreadable(batch, training_.data(), unreadable_);
    if (batch.samples > 0) step_on(batch, loader);
    ++progress_.position;
    progress_.unreadable_samples += std::ssize(batch.unreadable);
    if (batch.samples == 0) return;
    options_.on_batch({last_, ceil_div(progress_.position, training_.batches_an_epoch()),
                       ceil_div(trained_batches_, trainer_.training().accumulate), ends_step(),
                       ends_epoch() || is_done(), batch.samples,
                       timing_.waiting + timing_.computing - seconds_before});
    show_progress();
  }

  void step_on(const Batch& batch, const Loader& loader) {
    try {
      trainer_.plan(batch_types(batch.tensors));
      const Stopwatch computing;
      last_ = trainer_.step(batch.tensors);
      timing_.computing += computing.seconds();
    } catch (const InputError& error) {
      met_non_finite_ = dynamic_cast<const NonFiniteStep*>(&error) != nullptr;
      checkpoints_.note_bad_samples();
      fail("step {}: {}", steps() + 1, with_samples(error, loader));
    }
    ++trained_batches_;
    timing_.samples += batch.samples;
    progress_.samples += batch.samples;
    progress_.loss_sum += last_.loss * static_cast<double>(batch.samples);
    progress_.skipped_steps += ends_step() && !last_.updated ? 1 : 0;
  }

  void show_progress() {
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
            .data_wait_share = timing_.waiting / seconds,
            .unreadable_samples = progress_.unreadable_samples};
  }

  void finish_epoch(EpochReport report) {
    try {
      if (validation_) validate(report);
    } catch (const InputError& error) {
      fail("on the validation data: {}", error.what());
    }
    timing_ = {};
    unreadable_ = 0;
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
      skip_unreadable(batch, validation_->data(), report.unreadable_validation_samples);
      if (batch.samples == 0) continue;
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
    const int64_t samples = validation_->data().size() - report.unreadable_validation_samples;
    report.validation_loss = total.loss / static_cast<double>(samples);
    if (total.labels == 0) return;
    report.validation_accuracy =
        static_cast<double>(total.correct) / static_cast<double>(total.labels);
  }

  Trainer& trainer_;
  const BatchOrder& training_;
  const std::optional<BatchOrder>& validation_;
  const FitOptions& options_;
  CheckpointKeeper checkpoints_;
  Progress progress_;
  /// Fewer than the position if some batches had no readable sample.
  int64_t trained_batches_ = 0;
  /// Of this epoch since the run was last resumed: those met earlier may have been mended.
  int64_t unreadable_ = 0;
  bool met_non_finite_ = false;
  Timing timing_;
  StepResult last_;
  Stopwatch since_shown_;
};

}  // namespace

FitResult fit(Trainer& trainer, const BatchOrder& training,
              const std::optional<BatchOrder>& validation, const FitOptions& options) {
  return Fitting(trainer, training, validation, options).run();
}

}  // namespace netlap
