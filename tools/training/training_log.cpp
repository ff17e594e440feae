#include "tools/training/training_log.h"

#include "runtime/base/file_writer.h"
#include "runtime/base/notice.h"
#include "runtime/base/thread_pool.h"
#include "tools/cli/shared_options.h"
#include "tools/cli/terminal.h"
#include "tools/report/profile_report.h"
#include "tools/training/training_curves.h"

namespace netlap {
namespace {

/// Drawing a million steps takes about a hundredth of this.
constexpr double kSecondsBetweenPages = 10;

void print_epoch(const EpochReport& report) {
  std::string line =
      fmt::format("epoch {}: {} samples, loss {:.4f}", report.epoch, report.samples, report.loss);
  if (report.validation_loss) {
    line += fmt::format(", validation loss {:.4f}", *report.validation_loss);
  }
  if (report.validation_accuracy) {
    line += fmt::format(", accuracy {:.2f}%", 100 * *report.validation_accuracy);
  }
  line += fmt::format(", {:.0f} samples/s, {:.0f}% waiting for data", report.samples_per_second,
                      100 * report.data_wait_share);
  if (report.skipped_steps > 0) {
    line += fmt::format(", {} skipped by loss scaling", report.skipped_steps);
  }
  if (report.unreadable_samples > 0) {
    line += fmt::format(", {} unreadable", report.unreadable_samples);
  }
  if (report.unreadable_validation_samples > 0) {
    line += fmt::format(", {} unreadable in validation", report.unreadable_validation_samples);
  }
  print_line("{}", line);
}

Json epoch_json(const EpochReport& report) {
  return Json::object({{"epoch", report.epoch},
                       {"steps", report.steps},
                       {"samples", report.samples},
                       {"loss", report.loss},
                       {"validation_loss", report.validation_loss},
                       {"validation_accuracy", report.validation_accuracy},
                       {"learning_rate", report.learning_rate},
                       {"skipped_steps", report.skipped_steps},
                       {"unreadable_samples", report.unreadable_samples},
                       {"unreadable_validation_samples", report.unreadable_validation_samples},
                       {"decoded_on_gpu", report.decoded_on_gpu},
                       {"samples_per_second", report.samples_per_second},
                       {"data_wait_share", report.data_wait_share}});
}

}  // namespace

OptionGroup log_options() {
  constexpr auto kOutput = Option::Kind::Output;
  return {
      "Results",
      {json_option(),
       {"csv", "FILE", "A row for each step, written as the run goes", kOutput},
       {"html", "FILE", "A page that plots the loss, accuracy, learning rate and speed", kOutput}}};
}

void TrainingLog::listen_to(FitOptions& run) {
  run.on_batch = [this](const BatchReport& batch) { add_batch(batch); };
  run.on_epoch = [this](const EpochReport& epoch) { add_epoch(epoch); };
  run.on_unreadable = [this](const UnreadableSample& sample) {
    if (arguments_.has("json")) unreadable_[sample.name] = sample.reason;
  };
}

void TrainingLog::add_batch(const BatchReport& batch) {
  if (arguments_.has("json")) losses_.push_back(batch.loss);
  const auto samples = static_cast<double>(batch.samples);
  row_.step = static_cast<double>(batch.step);
  row_.epoch = static_cast<double>(batch.epoch);
  row_.samples += samples;
  row_.loss += (batch.loss - row_.loss) * (samples / row_.samples);
  row_.learning_rate = batch.learning_rate;
  row_.gradient_norm = batch.gradient_norm;
  row_.loss_scale = batch.loss_scale;
  row_.updated = batch.updated ? 1 : 0;
  row_.seconds += batch.seconds;
  row_.samples_per_second = row_.samples / row_.seconds;
  row_is_whole_ = batch.ends_step;
  if (!batch.ends_epoch) end_row();
}

void TrainingLog::add_epoch(const EpochReport& epoch) {
  if (arguments_.has("json")) epochs_.push(epoch_json(epoch));
  row_.validation_loss = epoch.validation_loss.value_or(NAN);
  row_.validation_accuracy = epoch.validation_accuracy.value_or(NAN);
  end_row();
  print_epoch(epoch);
}

void TrainingLog::end_row() {
  if (!std::exchange(row_is_whole_, false)) return;
  const StepRow row = std::exchange(row_, {});
  const bool draws = arguments_.has("html");
  if (arguments_.has("csv") && !table_) {
    table_.emplace(arguments_.text("csv"), row.step);
    if (draws) rows_ = table_->earlier();
  }
  if (draws) rows_.push_back(row);
  if (table_) table_->add(row);
  if (!draws || since_page_.seconds() < kSecondsBetweenPages) return;
  if (const std::string path = arguments_.text("html"); path != "-" && !is_special_file(path)) {
    write_page("The run was still going when this page was written.");
  }
}

void TrainingLog::write_page(const std::string& status) {
  since_page_ = {};
  Report report(fmt::format("{}: training on {}", arguments_.operands[0], arguments_.text("data")),
                kHtml);
  if (!status.empty()) report.callout(status);
  add_training_curves(report, rows_);
  Report::Facts setup =
      setup_facts({.device = trainer_.device().info(), .threads = thread_count()});
  const TrainOptions& options = trainer_.training();
  setup.insert(setup.end(), {{"precision", std::string(name_of(trainer_.options().precision))},
                             {"batch", std::to_string(training_.batching().size)},
                             {"loss", name_of(options.loss)},
                             {"optimizer", std::string(name_of(options.optimizer.kind))},
                             {"schedule", std::string(name_of(options.schedule.kind))}});
  report.heading("Setup");
  report.facts(setup);
  write_output(arguments_, "html", report.html(provenance(arguments_)));
}

Json TrainingLog::json(const FitResult& result) const {
  const auto sample_json = [](const auto& entry) {
    return Json::object({{"sample", entry.first}, {"reason", entry.second}});
  };
  std::optional<std::string> checkpoint;
  if (!result.checkpoint_folder.empty()) checkpoint = result.checkpoint_folder.string();
  return Json::object({{"schema", kSchema},
                       {"device", trainer_.device().info().name},
                       {"precision", name_of(trainer_.options().precision)},
                       {"batch", training_.batching().size},
                       {"ranks", training_.batching().ranks},
                       {"global_batch", training_.global_size()},
                       {"finished", result.finished},
                       {"checkpoint", checkpoint},
                       {"epochs", epochs_},
                       {"losses", losses_},
                       {"unreadable", Json::array(unreadable_, sample_json)}});
}

void TrainingLog::finish(const FitResult& result) {
  write_json(arguments_, json(result));
  end_row();
  if (!rows_.empty()) {
    write_page(result.finished ? "" : "The run ended early.");
  } else if (arguments_.has("html") && result.finished) {
    notice("no step was made, so --html is not written");
  }
}

}  // namespace netlap
