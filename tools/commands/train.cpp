#include <algorithm>

#include "models/data/open_datasets.h"
#include "models/files/file_kind.h"
#include "models/files/saved_image_options.h"
#include "models/train/fit.h"
#include "runtime/base/file_writer.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"
#include "tools/cli/data_options.h"
#include "tools/cli/interruptions.h"
#include "tools/cli/ranks.h"
#include "tools/cli/shared_options.h"
#include "tools/profile/saved_choices.h"
#include "tools/training/class_options.h"
#include "tools/training/training_log.h"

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

Status train_as(const Arguments& arguments, const Rank& rank) {
  check_model_path(arguments);
  if (arguments.has("vocab") && arguments.text("loss") != "ctc") fail("--vocab is for --loss ctc");
  const DataSources sources = read_data_sources(arguments, "train");
  auto [network, data] = open_classified(arguments, read_network(arguments), sources);
  if (!data.classes.empty()) {
    network = with_image_options(network, image_options_of(network, sources));
  } else if (const std::string old = saved_image_options(network); !old.empty()) {
    notice("this data is no folder of images, so the trained file drops the image options " + old);
    network = with_image_options(network, std::nullopt);
  }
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
  run.class_names = class_names(network);
  run.image_options = saved_image_options(network);
  const int64_t accumulate = read_train_options(arguments).accumulate;
  TrainOptions options =
      read_train_options(arguments, planned_batches(run, accumulate) / accumulate);
  if (sources.vocabulary) options.loss.blank = sources.vocabulary->blank();
  Trainer trainer(network, options, rank.backend(), read_compile_options(arguments), rank.group);
  if (!arguments.has("output")) notice("without -o the trained model will not be written");

  TrainingLog log(arguments, trainer, training);
  log.listen_to(run);
  run.on_finish = [&] {
    if (!arguments.has("output")) return;
    trainer.expect_finite_parameters();
    trainer.save(arguments.text("output"),
                 arguments.has("keep-mode") ? SavedMode::Keep : SavedMode::Inference);
  };
  const FitResult result = fit(trainer, training, validation, run);
  try {
    log.finish(result);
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
           {"resume", "", "Go on from the checkpoint"}}};
}

}  // namespace

Command train_command() {
  return {.name = "train",
          .summary = "Train a model, with progress, checkpoints and resume",
          .operands = "MODEL",
          .least_operands = 1,
          .most_operands = 1,
          .examples = {"netlap train model.onnx --data train.npz --loss mse -o trained.onnx",
                       "netlap train resnet18 --weights model.safetensors --data flowers --classes "
                       "auto -o flowers.onnx --html run.html",
                       "netlap train model.onnx --data photos --precision fp16 --epochs 10 "
                       "--checkpoint run1 -o trained.onnx"},
          .groups = {training_data_options(), media_options(), class_options(), run_options(),
                     log_options(), train_step_options(), rank_options(), model_options(),
                     device_options(), precision_options(), tuning_options()},
          .run = train};
}

}  // namespace netlap
