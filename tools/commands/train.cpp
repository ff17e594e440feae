#include <algorithm>
#include <map>

#include "models/data/open_datasets.h"
#include "models/files/file_kind.h"
#include "models/train/fit.h"
#include "runtime/base/file_writer.h"
#include "runtime/base/notice.h"
#include "tools/cli/data_options.h"
#include "tools/cli/interruptions.h"
#include "tools/cli/ranks.h"
#include "tools/cli/shared_options.h"
#include "tools/cli/terminal.h"
#include "tools/profile/record.h"
#include "tools/profile/saved_choices.h"

namespace netlap {

Command train_command();

namespace {

/// Keeps products of counts far from overflow.
constexpr int64_t kMostRounds = 1'000'000'000;

std::string read_checkpoint_folder(const Arguments& arguments) {
  const std::string output = arguments.text("output");
  const bool names_file = !output.empty() && !is_special_file(output);
  return arguments.text("checkpoint", (names_file ? output : "netlap") + ".checkpoint");
}

/// How many batches the run trains on, unless some have no readable sample.
int64_t planned_batches(const FitOptions& run, int64_t accumulate) {
  return std::min(run.batches, run.steps * accumulate);
}

FitOptions read_fit_options(const Arguments& arguments, const BatchOrder& training) {
  const int64_t accumulate = read_train_options(arguments).accumulate;
  const int64_t epochs =
      arguments.integer("epochs", arguments.has("steps") ? kMostRounds : 1, 1, kMostRounds);
  const int64_t steps = arguments.integer("steps", kMostRounds, 1, kMostRounds);
  FitOptions options{
      .batches = epochs * training.batches_an_epoch(),
      .steps = steps,
      .workers = read_workers(arguments),
      .decoding = read_decoding(arguments),
      .most_unreadable = read_most_unreadable(arguments),
      .checkpoint_folder = read_checkpoint_folder(arguments),
      .keep_checkpoints = arguments.has("checkpoint") || arguments.has("checkpoint-steps"),
      .checkpoint_steps = arguments.integer("checkpoint-steps", 0, 1),
      .resume = arguments.has("resume"),
      .interrupted = [] { return received_signal() != 0; }};
  const int64_t batches = planned_batches(options, accumulate);
  if (const int64_t rest = batches % accumulate; rest > 0) {
    notice(fmt::format("the last {} of {} batches are too few for a step of --accumulate {}", rest,
                       batches, accumulate));
  }
  return options;
}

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

/// What --json says of a run, gathered as it goes.
struct History {
  Json epochs = Json::array();
  std::vector<double> losses;
  std::map<std::string, std::string> unreadable;  ///< the reasons, by sample
};

Json run_json(const Trainer& trainer, const BatchOrder& training, const FitResult& result,
              const History& history) {
  const auto sample_json = [](const auto& entry) {
    return Json::object({{"sample", entry.first}, {"reason", entry.second}});
  };
  std::optional<std::string> checkpoint;
  if (!result.checkpoint_folder.empty()) checkpoint = result.checkpoint_folder.string();
  return Json::object({{"schema", kSchema},
                       {"device", trainer.device().info().name},
                       {"precision", name_of(trainer.options().precision)},
                       {"batch", training.batching().size},
                       {"ranks", training.batching().ranks},
                       {"global_batch", training.global_size()},
                       {"finished", result.finished},
                       {"checkpoint", checkpoint},
                       {"epochs", history.epochs},
                       {"losses", history.losses},
                       {"unreadable", Json::array(history.unreadable, sample_json)}});
}

void check_model_path(const Arguments& arguments) {
  const std::string path = arguments.text("output");
  const auto as_folder = [](const std::filesystem::path& p) { return (p / "").lexically_normal(); };
  if (!path.empty() && as_folder(path) == as_folder(arguments.text("checkpoint"))) {
    fail("--output and --checkpoint both write to {}", path);
  }
  if (path == "-") fail("-o needs a file's name");
  if (const std::string kind = extension_of(path); kind == ".npz" || kind == ".safetensors") {
    fail("-o writes an ONNX model, not {}; --checkpoint DIR saves the weights as safetensors",
         kind);
  }
}

/// A classifier that was exported with its old head trains without complaint.
void note_unused_classes(const Network& network, const Datasets& data) {
  const Signature& scores = network.outputs().at(0);
  if (data.classes.empty() || !scores.shape || scores.shape->size() != 2) return;
  const int64_t scored = scores.shape->back().size.value_or(0);
  if (scored <= std::ssize(data.classes)) return;
  notice(fmt::format("output \"{}\" scores {} classes, of which the images have only the first {}",
                     scores.name, scored, data.classes.size()));
}

Status train_as(const Arguments& arguments, const Rank& rank) {
  check_model_path(arguments);
  if (arguments.has("vocab") && arguments.text("loss") != "ctc") fail("--vocab is for --loss ctc");
  const DataSources sources = read_data_sources(arguments, "train");
  const Network network = read_network(arguments);
  network.expect_supported();
  const Datasets data = open_datasets(network, sources);
  note_unused_classes(network, data);
  Batching batching = read_batching(arguments, network);
  batching.shuffle = !arguments.has("no-shuffle");
  batching.augment = !arguments.has("no-augment");
  batching.rank = rank.group->rank();
  batching.ranks = rank.group->size();
  const BatchOrder training(data.training, batching);
  std::optional<BatchOrder> validation;
  batching.shuffle = batching.augment = false;
  if (data.validation) validation.emplace(data.validation, batching);

  defer_interruptions();
  FitOptions run = read_fit_options(arguments, training);
  const int64_t accumulate = read_train_options(arguments).accumulate;
  TrainOptions options =
      read_train_options(arguments, planned_batches(run, accumulate) / accumulate);
  if (sources.vocabulary) options.loss.blank = sources.vocabulary->blank();
  Trainer trainer(network, options, rank.backend(), read_compile_options(arguments), rank.group);
  if (!arguments.has("output")) notice("without -o the trained model will not be written");

  History history;
  run.on_epoch = [&](const EpochReport& report) {
    if (arguments.has("json")) history.epochs.push(epoch_json(report));
    print_epoch(report);
  };
  if (arguments.has("json")) {
    run.on_batch = [&](const StepResult& step) { history.losses.push_back(step.loss); };
    run.on_unreadable = [&](const UnreadableSample& sample) {
      history.unreadable[sample.name] = sample.reason;
    };
  }
  run.on_finish = [&] {
    if (!arguments.has("output")) return;
    trainer.expect_finite_parameters();
    trainer.save(arguments.text("output"),
                 arguments.has("keep-mode") ? SavedMode::Keep : SavedMode::Inference);
  };
  const FitResult result = fit(trainer, training, validation, run);
  try {
    write_json(arguments, run_json(trainer, training, result, history));
    if (arguments.has("save-choices") && !result.error) {
      save_choices(arguments, trainer.plan(training.largest_types())->program());
    }
  } catch (const Error& error) {
    if (result.finished) throw;
    notice(error.what());  // What ended the run matters more.
  }
  if (result.finished) return Status::Done;
  // A hang-up also makes the terminal unwritable, but it is the signal that ended the run.
  if (result.error && (received_signal() == 0 || result.checkpoint_folder.empty())) {
    std::rethrow_exception(result.error);
  }
  return static_cast<Status>(128 + received_signal());  // as a shell reports a signal
}

Status train(const Arguments& arguments) {
  return run_on_ranks(train_command(), arguments, train_as);
}

OptionGroup training_data_options() {
  OptionGroup group = data_options();
  group.options.insert(
      group.options.begin() + 1,
      {{"validation", "PATH", "Data to evaluate on after each epoch"},
       {"no-shuffle", "", "Take the samples in order"},
       {"no-augment", "", "Take the centre of each image, not a random crop and flip"},
       decode_option()});
  return group;
}

OptionGroup run_options() {
  return {"Run",
          {{"output", "FILE", "The model with its new weights", Option::Kind::Output, 'o'},
           {"keep-mode", "", "Write the model in the mode it came in, not for inference"},
           {"epochs", "N", "Passes over the data (default: 1, or as many as --steps takes)"},
           {"steps", "N", "Stop after N optimizer steps"},
           {"checkpoint", "DIR", "Save a checkpoint there after each epoch"},
           {"checkpoint-steps", "N", "Also save one after each N steps"},
           {"resume", "", "Go on from the checkpoint"},
           json_option()}};
}

}  // namespace

Command train_command() {
  return {.name = "train",
          .summary = "Train a model, with progress, checkpoints and resume",
          .operands = "MODEL",
          .least_operands = 1,
          .most_operands = 1,
          .examples = {"netlap train model.onnx --data train.npz --loss mse -o trained.onnx",
                       "netlap train model.onnx --data photos --precision fp16 --epochs 10 "
                       "--checkpoint run1 -o trained.onnx"},
          .groups = {training_data_options(), media_options(), run_options(), train_step_options(),
                     rank_options(), model_options(), device_options(), precision_options(),
                     tuning_options()},
          .run = train};
}

}  // namespace netlap
