#include "tools/training/class_options.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "models/files/labels.h"
#include "runtime/base/notice.h"
#include "runtime/base/text.h"
#include "tools/cli/shared_options.h"

namespace netlap {
namespace {

/// Above the largest vocabularies. A larger label is surely no number of a class.
constexpr int64_t kMostClasses = 10'000'000;

int64_t highest_label(const Dataset& data) {
  double highest = 0;
  for (int64_t i = 0; i < data.size(); ++i) {
    for (const double label : data.sample(i, {}).at(kTarget).to_vector<double>()) {
      if (!(label < kMostClasses) || label != std::floor(label)) {
        fail("--classes auto: the target of {} holds {}, which is no number of a class",
             data.name_of(i), label);
      }
      highest = std::max(highest, label);
    }
  }
  return static_cast<int64_t>(highest);
}

/// For data without names.
int64_t classes_in(const Network& network, const Datasets& data, const DataSources& sources,
                   const Loss& loss) {
  if (sources.vocabulary) return sources.vocabulary->size();
  const BatchTypes types = data.training->sample_types(0);
  if (!types.contains(kTarget)) fail("--classes auto needs data with a \"{}\"", kTarget);
  const TensorType& target = types.at(kTarget);
  const bool takes_numbers = loss.kind == Loss::Kind::CrossEntropy || loss.kind == Loss::Kind::Ctc;
  const bool is_last = has_classes_last(network, "");
  const int64_t width = target.rank() == 0 ? 1 : is_last ? target.shape.back() : target.shape[0];
  // A target with a value for each class has all of the output's axes, and numbers have one fewer.
  const auto& scores = network.outputs().at(0).shape;
  const bool is_dense = scores ? std::ssize(*scores) == target.rank() + 1 : is_float(target.dtype);
  if (!takes_numbers || (is_dense && width > 1)) return width;
  return 1 + std::max(highest_label(*data.training),
                      data.validation ? highest_label(*data.validation) : 0);
}

/// For a folder of images, whose classes are `names`. A head with classes to spare stays unless the
/// user asks for another, so the trained model has the output that the given one has.
Network for_named_classes(const Network& network, const ClassNames& names,
                          std::optional<int64_t> count, uint64_t seed) {
  const ClassNames before = class_names(network);
  const std::optional<int64_t> scored = class_count(network);
  if (count && *count < std::ssize(names)) {
    fail("--classes is {}, but the images have {} classes", *count, names.size());
  }
  const bool is_other_task = !before.empty() && before != as_saved(names);
  if (count || is_other_task || (scored && *scored < std::ssize(names))) {
    ClassNames all = names;
    all.resize(count.value_or(names.size()));
    return with_classes(network, all, seed);
  }
  if (scored > std::ssize(names)) {
    notice(
        fmt::format("output \"{}\" scores {} classes, of which the images have only the first "
                    "{}; --classes auto gives it a head for just these",
                    network.outputs()[0].name, *scored, names.size()));
  }
  return with_class_names(network, names);
}

void note_new_head(const Network& before, const Network& after) {
  const ClassNames old_names = class_names(before);
  const ClassNames names = class_names(after);
  const std::optional<int64_t> count = class_count(after);
  const std::optional<int64_t> old_count = class_count(before);
  if (!count || !old_count || (count == old_count && (old_names.empty() || old_names == names)))
    return;
  const std::set<std::string> known(old_names.begin(), old_names.end());
  const auto kept = std::ranges::count_if(
      names, [&](const std::string& name) { return !name.empty() && known.contains(name); });
  notice(fmt::format("output \"{}\" has a new head for {} classes, in place of {}{}",
                     after.outputs()[0].name, *count, *old_count,
                     kept > 0 ? fmt::format("; {} of them keep their weights", kept) : ""));
}

}  // namespace

OptionGroup class_options() {
  return {"Classes",
          {{"classes", "N|auto", "Give the model a head for N classes, or for those of the data"},
           {"labels", "FILE",
            "Class names to save in the model: one a line, or JSON (default: the folders')"}}};
}

ClassNames read_class_names(const Arguments& arguments) {
  if (!arguments.has("labels")) return {};
  ClassNames names;
  for (const auto& [index, name] : read_labels(arguments.text("labels"))) {
    if (index >= kMostClasses)
      fail("{}: {} is too large for a class", arguments.text("labels"), index);
    names.resize(index + 1);
    names.back() = name;
  }
  return names;
}

void expect_known_classes(const ClassNames& of_images, const ClassNames& known,
                          const std::string& source) {
  if (known.empty() || as_saved(of_images) == known) return;
  const std::set<std::string> names(known.begin(), known.end());
  for (const std::string& name : of_images) {
    if (names.contains(name)) continue;
    fail("the images have a class \"{}\", which is not among the {} of {}, from \"{}\" to \"{}\"",
         name, known.size(), source, known.front(), known.back());
  }
}

Classified open_classified(const Arguments& arguments, const Network& network,
                           DataSources sources) {
  const TrainOptions training = read_train_options(arguments);
  const ClassNames given = read_class_names(arguments);
  const bool from_data = arguments.text("classes") == "auto";
  std::optional<int64_t> count;
  if (arguments.has("classes") && !from_data)
    count = arguments.integer("classes", 0, 1, kMostClasses);
  network.expect_supported();
  const bool keeps_head = !arguments.has("classes") || (count && count == class_count(network));
  sources.classes = given.empty() && keeps_head ? class_names(network) : given;
  Datasets data = open_datasets(network, sources);
  expect_known_classes(data.classes, given, arguments.text("labels"));

  if (!data.classes.empty() && training.loss.kind == Loss::Kind::CrossEntropy) {
    if (from_data) count = std::ssize(data.classes);
    Network fitted = for_named_classes(network, data.classes, count, training.seed);
    note_new_head(network, fitted);
    return {std::move(fitted), std::move(data)};
  }
  if (from_data) {
    const bool is_named = !given.empty() && data.classes.empty();
    count = is_named ? std::ssize(given) : classes_in(network, data, sources, training.loss);
  }
  Network fitted = count ? with_classes(network, *count, training.seed) : network;
  note_new_head(network, fitted);
  if (given.empty() || !data.classes.empty()) return {std::move(fitted), std::move(data)};
  if (const auto scored = class_count(fitted); scored && *scored < std::ssize(given)) {
    fail("{} names {} classes, but the model scores {}; --classes auto gives it as many",
         arguments.text("labels"), given.size(), *scored);
  }
  return {with_class_names(fitted, given), std::move(data)};
}

}  // namespace netlap
