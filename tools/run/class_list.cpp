#include "tools/run/class_list.h"

#include <algorithm>

#include "models/audio/audio_file.h"
#include "models/builtin/open_network.h"
#include "models/classes/classes.h"
#include "models/files/file_kind.h"
#include "runtime/base/notice.h"
#include "tools/report/output_summary.h"

namespace netlap {
namespace {

namespace fs = std::filesystem;

/// So many values are a quarter of a second of speech. More are taken for classes only if the
/// model's last layer has that many.
constexpr int64_t kMostClassesWithoutHead = 4000;

/// Samples, frames or tokens of any number, as opposed to an image.
bool is_sequence(const Signature& input) {
  return input.shape && input.shape->size() >= 2 && input.shape->size() <= 3 &&
         std::any_of(input.shape->begin() + 1, input.shape->end(),
                     [](const Dimension& axis) { return !axis.size; });
}

/// For a run on an image, if neither the user nor the model names the classes.
Labels presumed_labels(const Arguments& arguments, int64_t classes) {
  if (is_built_in(arguments.operands[0]) && !arguments.has("weights")) {
    notice("without --weights, a built-in network is untrained and its classes mean nothing");
    return {};
  }
  if (const fs::path config = companion(arguments, "config.json"); !config.empty()) {
    try {
      if (Labels labels = read_labels(config); std::ssize(labels) == classes) return labels;
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): most hold no names
    }
  }
  Labels labels = imagenet_labels();
  return std::ssize(labels) == classes ? labels : Labels{};
}

/// The model runs whatever its metadata holds.
Labels saved_labels(const Network& network) {
  Labels labels;
  try {
    const ClassNames names = class_names(network);
    for (int64_t i = 0; i < std::ssize(names); ++i) {
      if (!names[i].empty()) labels[i] = names[i];
    }
  } catch (const InputError& error) {
    notice(error.what());
  }
  return labels;
}

}  // namespace

bool has_file(const InputSources& sources, bool (*is_kind)(const fs::path&)) {
  return std::ranges::any_of(sources.files, is_kind, &InputFile::path);
}

fs::path companion(const Arguments& arguments, const char* name) {
  const std::string& model = arguments.operands[0];
  if (!arguments.has("weights") && is_built_in(model)) return {};
  const fs::path path = fs::path(arguments.text("weights", model)).replace_filename(name);
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) ? path : fs::path();
}

ClassList::ClassList(const Arguments& arguments, const Network& network,
                     const InputSources& sources)
    : arguments_(arguments),
      network_(network),
      sources_(sources),
      top_(arguments.integer("top", 5)),
      given_(arguments.has("labels") ? read_labels(arguments.text("labels")) : Labels{}),
      classes_of_head_(classes_of_head(network)) {}

bool ClassList::applies_to(const Tensor& output) const {
  if (top_ == 0 || !holds_classes(output)) return false;
  if (arguments_.has("top") || arguments_.has("labels")) return true;
  if (sources_.files.empty() && sources_.archive.empty() && sources_.literals.empty()) return false;
  if (extension_of(arguments_.text("output")) == ".wav") return false;
  const int64_t count = output.shape()[1];
  if (classes_of_head_ == count) return true;
  const auto& declared = network_.outputs()[0].shape;
  const bool has_any_length = declared && declared->size() > 1 && !(*declared)[1].size;
  const bool takes_sequence =
      has_file(sources_, is_audio_file) || std::ranges::any_of(network_.inputs(), is_sequence);
  return count <= kMostClassesWithoutHead && !(has_any_length && takes_sequence);
}

Labels ClassList::find_labels(int64_t classes) const {
  if (std::ssize(given_) == classes) return given_;
  if (!given_.empty()) {
    notice(fmt::format("there are {} labels for {} classes, so classes are shown by number",
                       given_.size(), classes));
    return {};
  }
  Labels saved = saved_labels(network_);
  return saved.empty() && has_file(sources_, is_image_file) ? presumed_labels(arguments_, classes)
                                                            : saved;
}

std::vector<Json> ClassList::rank(const Tensor& scores) {
  if (!labels_) labels_ = find_labels(scores.shape()[1]);
  const auto class_json = [&labels = *labels_](const RankedClass& ranked) {
    const auto found = labels.find(ranked.index);
    return Json::object({{"index", ranked.index},
                         {"label", found != labels.end() ? Json(found->second) : Json()},
                         {"score", ranked.score},
                         {"probability", ranked.probability}});
  };
  std::vector<Json> samples;
  for (const auto& best : top_classes(scores, top_))
    samples.push_back(Json::array(best, class_json));
  return samples;
}

Table ClassList::table(const Column& samples) {
  return Table({samples,
                {"Class", Align::Right},
                {"Probability", Align::Right},
                {"Label", Align::Left, 12, 1}});
}

void ClassList::add_rows(Table& table, const std::string& sample, const Json& ranked, size_t most) {
  const std::vector<Json> classes = ranked.items();
  for (size_t i = 0; i < std::min(classes.size(), most); ++i) {
    const Json label = classes[i]["label"];
    table.add({i == 0 ? sample : "", std::to_string(classes[i]["index"].integer()),
               fmt::format("{:.1f}%", 100 * classes[i]["probability"].number()),
               label.is_null() ? "" : label.text()});
  }
}

}  // namespace netlap
