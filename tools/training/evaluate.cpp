#include <cmath>

#include "models/data/array_dataset.h"
#include "models/data/each_batch.h"
#include "ops/launch/open_backend.h"
#include "runtime/base/notice.h"
#include "tools/cli/data_options.h"
#include "tools/cli/shared_options.h"
#include "tools/training/class_options.h"
#include "tools/training/evaluation.h"

namespace netlap {
namespace {

Loss read_loss(const Arguments& arguments, const DataSources& sources) {
  Loss loss = read_train_options(arguments).loss;
  if (!sources.vocabulary) return loss;
  if (arguments.has("loss") && loss.kind != Loss::Kind::Ctc) fail("--vocab is for --loss ctc");
  return {.kind = Loss::Kind::Ctc, .blank = sources.vocabulary->blank()};
}

bool is_manifest(const DataSources& sources) {
  return sources.vocabulary && !holds_arrays(sources.training);
}

void check_classes(const Arguments& arguments, const Network& network, const ClassNames& known,
                   const ClassNames& of_images) {
  expect_known_classes(of_images, known, arguments.text("labels", network.name()));
  const std::optional<int64_t> scored = class_count(network);
  if (!known.empty() || of_images.empty() || !scored || *scored == std::ssize(of_images)) return;
  notice(
      fmt::format("the model has no names for its {} classes, so the {} subfolders are taken for "
                  "the first ones, in sorted order; --labels FILE matches them by name",
                  *scored, of_images.size()));
}

OptionGroup scoring_options() {
  OptionGroup group{"Scoring", train_step_options().options};
  std::erase_if(group.options, [](const Option& option) {
    return option.name != "loss" && option.name != "label-smoothing";
  });
  group.options[0].help = "The loss to report (default: cross-entropy, or ctc with --vocab)";
  group.options.push_back(
      {"labels", "FILE", "Class names: one a line, or JSON (default: those saved in the model)"});
  return group;
}

/// Saved choices belong to one plan, and a short last batch has another.
OptionGroup general_tuning_options() {
  OptionGroup group = tuning_options();
  std::erase_if(group.options,
                [](const Option& option) { return option.name.ends_with("choices"); });
  return group;
}

}  // namespace

std::vector<OptionGroup> evaluation_options() {
  return {data_options(),   scoring_options(),   media_options(),         model_options(),
          device_options(), precision_options(), general_tuning_options()};
}

EvaluationRecord evaluate(const Arguments& arguments) {
  DataSources sources = read_data_sources(arguments, "eval");
  const Loss loss = read_loss(arguments, sources);
  const CompileOptions options = read_compile_options(arguments);
  const Network network = read_network(arguments);
  network.expect_supported();
  sources.classes = arguments.has("labels") ? read_class_names(arguments) : class_names(network);
  const OpenSplit split = open_split(network, sources, Split::Validation);
  if (loss.kind != Loss::Kind::Output && !split.data->sample_types(0).contains(kTarget)) {
    fail(
        "{} has no labels: eval needs a subfolder of images for each class, or an array that is "
        "called \"{}\" or named by --target",
        sources.training.string(), kTarget);
  }
  if (loss.kind == Loss::Kind::CrossEntropy)
    check_classes(arguments, network, sources.classes, split.classes);

  Batching batching = read_batching(arguments, network);
  // Padding changes what most speech models hear, so by default each clip runs alone.
  if (is_manifest(sources) && !arguments.has("batch") && !batching.fixed_size) batching.size = 1;
  const BatchOrder order(split.data, batching);
  const int64_t batch = order.batching().size;
  Evaluator evaluator(network, {loss, sources.vocabulary, is_manifest(sources) && batch == 1},
                      open_backend(read_device(arguments)), options);
  Model& model = evaluator.model();
  model.set_seed(batching.seed);
  PassResult pass = for_each_batch(order, model.backend()->device(),
                                   {read_workers(arguments), sources.most_unreadable},
                                   [&](const Batch& next) { evaluator.add(next.tensors); });
  const Metrics& metrics = evaluator.metrics();
  if (metrics.loss_terms == 0)
    fail("no label counts: all are {}, or of weight zero", kIgnoredClass);
  if (!std::isfinite(metrics.loss())) {
    notice(loss.kind == Loss::Kind::Ctc
               ? "the loss is not finite: a clip has too few frames for its text, or the model "
                 "overflows"
               : "the loss is not finite: the data holds NaN, or the model overflows on it");
  }
  return {.model = arguments.operands[0],
          .data = sources.training.string(),
          .device = model.device(),
          .precision = std::string(name_of(options.precision)),
          .loss = name_of(loss),
          .batch = batch,
          .samples = pass.samples,
          .unreadable = std::move(pass.unreadable),
          .names = split.classes.empty() ? sources.classes : split.classes,
          .metrics = metrics};
}

}  // namespace netlap
