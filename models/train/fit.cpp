#include "models/train/fit.h"

#include <cmath>

#include "models/data/loader.h"
#include "models/train/checkpoint_keeper.h"
#include "models/train/find_non_finite.h"
#include "models/train/global_batch.h"
#include "models/train/losses.h"
#include "models/train/update.h"
#include "runtime/base/notice.h"
#include "runtime/base/stopwatch.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// The tensors of a batch without samples mean nothing.
NamedTensors share_of(const Batch& batch) {
  return batch.samples > 0 ? batch.tensors : NamedTensors();
}

std::string with_samples(const InputError& error, const Loader& loader) {
  return fmt::format("{}; the batch holds {}", error.what(), loader.describe_last());
}

class Fitting {
 public:
  Fitting(Trainer& trainer, const BatchOrder& training, const std::optional<BatchOrder>& validation,
          const FitOptions& options)
      : trainer_(trainer),
        ranks_(trainer.ranks()),
        training_(training),
        validation_(validation),
        options_(options),
        checkpoints_(trainer, training, options.checkpoint_folder, options.class_names,
                     options.image_options) {}

  FitResult run() {
    start();
    FitResult result;
    try {
      if (train()) {
        ranks_.meet();
        if (ranks_.leads()) options_.on_finish();
        ranks_.meet();
        return {.finished = true};
      }
    } catch (...) {
      result.error = std::current_exception();
    }
    if (result.error) result.error = ranks_.agree_on(result.error);
    const Mishap mishap{
        static_cast<uint8_t>(std::ranges::max(ranks_.gather(static_cast<double>(mishap_))))};
    if (ranks_.leads() && (!result.error || trained_batches_ > 0)) rescue(result, mishap);
    return result;
  }

 private:
  /// What a batch did to the step that failed on it.
  enum class Mishap : uint8_t { None, Refused, NonFinite, Applied };

  /// What the clock has seen of this epoch.
  struct Timing {
    int64_t samples = 0;
    int64_t decoded_on_gpu = 0;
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
    ranks_.expect_same(fmt::format("{} samples\n{} samples for validation", training_.data().size(),
                                   validation_ ? validation_->data().size() : 0));
    const bool resumes = ranks_.leads() && open_checkpoints();
    const bool any_resumes = ranks_.sum({resumes ? 1.0 : 0.0})[0] > 0;
    trainer_.plan(training_.largest_types());
    if (!any_resumes) return;
    // Only rank 0 reports, so the others do without the epoch's totals.
    progress_.position = std::stoll(ranks_.broadcast(std::to_string(progress_.position)));
    trained_batches_ = batches_on_device();
    notice(fmt::format("resuming from {} after step {}{}",
                       checkpoint_file(options_.checkpoint_folder).string(), steps(),
                       is_done() ? ", with nothing left to do" : ""));
  }

  /// True if the run goes on from a checkpoint.
  bool open_checkpoints() {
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
    return options_.resume && exists;
  }

  /// False if it was interrupted.
  bool train() {
    Loader loader(training_, trainer_.backend(), {options_.workers, options_.decoding},
                  progress_.position);
    while (!is_done()) {
      if (!train_on_next(loader)) return false;
      const bool reports = ends_epoch() || is_done();
      const EpochReport report = summary();
      if (ends_epoch()) progress_ = {progress_.position};
      if (options_.keep_checkpoints && (reports || is_checkpoint_step())) {
        ranks_.meet();  // The step may have failed on another rank.
        if (ranks_.leads()) checkpoints_.save(progress_);
      }
      if (reports) finish_epoch(report);
    }
    return true;
  }

  /// Saves first and speaks afterwards, since the output may be what failed.
  void rescue(FitResult& result, Mishap mishap) {
    bool was_applied = mishap == Mishap::Applied;
    if (mishap != Mishap::None) checkpoints_.note_bad_samples();
    try {
      if (batches_on_device() > trained_batches_) {
        was_applied = true;
        ++trained_batches_;
        ++progress_.position;
        if (ends_epoch()) progress_ = {progress_.position};
      }
      result.checkpoint_folder =
          checkpoints_.rescue(progress_, was_applied || mishap == Mishap::NonFinite);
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
  void skip_unreadable(const GlobalBatch& batch, const Dataset& data, int64_t& count) {
    for (const UnreadableSample& sample : batch.unreadable) {
      checkpoints_.note_bad_samples();
      if (ranks_.leads()) options_.on_unreadable(sample);
      expect_few_unreadable(++count, data.size(), options_.most_unreadable, sample.reason);
      notice("skipping a sample: " + sample.reason);
    }
  }

  /// False if it was interrupted.
  bool train_on_next(Loader& loader) {
    const double seconds_before = timing_.waiting + timing_.computing;
    const Stopwatch waiting;
    const Batch& share = loader.next();
    const GlobalBatch batch = pool_shares(ranks_, share, options_.interrupted());
    if (batch.interrupted) return false;
    timing_.waiting += waiting.seconds();
    skip_unreadable(batch, training_.data(), unreadable_);
    if (batch.samples > 0) step_on(share, batch, loader);
    ++progress_.position;
    progress_.unreadable_samples += std::ssize(batch.unreadable);
    if (batch.samples == 0 || !ranks_.leads()) return true;
    options_.on_batch({last_, ceil_div(progress_.position, training_.batches_an_epoch()),
                       ceil_div(trained_batches_, trainer_.training().accumulate), ends_step(),
                       ends_epoch() || is_done(), batch.samples,
                       timing_.waiting + timing_.computing - seconds_before});
    show_progress();
    return true;
  }

  void step_on(const Batch& share, const GlobalBatch& batch, const Loader& loader) {
    try {
      const double planning = trainer_.planning_seconds();
      const Stopwatch computing;
      last_ = trainer_.step(share_of(share));
      timing_.computing += computing.seconds() - (trainer_.planning_seconds() - planning);
    } catch (const InputError& error) {
      mishap_ = batches_on_device() > trained_batches_ ? Mishap::Applied : Mishap::Refused;
      if (dynamic_cast<const NonFiniteStep*>(&error) != nullptr) mishap_ = Mishap::NonFinite;
      fail("step {}: {}", steps() + 1, with_samples(error, loader));
    }
    ++trained_batches_;
    timing_.samples += batch.samples;
    timing_.decoded_on_gpu += batch.decoded_on_gpu;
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
            .unreadable_samples = progress_.unreadable_samples,
            .decoded_on_gpu = timing_.decoded_on_gpu};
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
    constexpr double kRounding = 1e-3;
    if (trainer_.training().loss.kind == Loss::Kind::CrossEntropy && report.loss < -kRounding) {
      notice(
          "the loss is negative, so the targets are no probabilities; a regression needs --loss "
          "mse");
    }
    if (!std::isfinite(report.validation_loss.value_or(0))) {
      notice("the validation loss is not finite: its data holds NaN, or the model overflows on it");
    }
    if (ranks_.leads()) options_.on_epoch(report);
  }

  /// An interruption leaves the report without validation.
  void validate(EpochReport& report) {
    progress(fmt::format("epoch {}: validating", report.epoch));
    // The same weights must get the same score, whatever the timing.
    const bool shared = options_.decoding == JpegDecoding::Shared;
    Loader loader(*validation_, trainer_.backend(),
                  {options_.workers, shared ? JpegDecoding::Cpu : options_.decoding});
    WeightedEvaluation total;
    for (int64_t i = 0; i < validation_->batches_an_epoch(); ++i) {
      const Batch& share = loader.next();
      const GlobalBatch batch = pool_shares(ranks_, share, options_.interrupted());
      if (batch.interrupted) return;
      skip_unreadable(batch, validation_->data(), report.unreadable_validation_samples);
      if (batch.samples == 0) continue;
      WeightedEvaluation part;
      try {
        part = trainer_.evaluate_weighted(share_of(share));
      } catch (const InputError& error) {
        throw InputError(with_samples(error, loader));
      }
      if (part.weight == 0) continue;
      total.loss += part.loss * part.weight;
      total.weight += part.weight;
      total.labels += part.labels;
      total.correct += part.correct;
    }
    report.validation_loss = total.loss / std::max(total.weight, kLeastWeight);
    if (total.labels == 0) return;
    report.validation_accuracy = total.correct / total.labels;
  }

  Trainer& trainer_;
  ProcessGroup& ranks_;
  const BatchOrder& training_;
  const std::optional<BatchOrder>& validation_;
  const FitOptions& options_;
  CheckpointKeeper checkpoints_;
  Progress progress_;
  /// Fewer than the position if some batches had no readable sample.
  int64_t trained_batches_ = 0;
  /// Of this epoch since the run was last resumed: those met earlier may have been mended.
  int64_t unreadable_ = 0;
  Mishap mishap_ = Mishap::None;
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
