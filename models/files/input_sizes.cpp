#include "models/files/input_sizes.h"

#include <algorithm>
#include <charconv>
#include <ranges>
#include <set>

#include "models/files/text_file.h"
#include "runtime/base/notice.h"
#include "runtime/base/shell_quote.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

const Dimension* first_axis(const Signature& input) {
  return input.shape && !input.shape->empty() ? &input.shape->front() : nullptr;
}

bool fits(const Signature& input, const Shape& shape) {
  return !input.shape ||
         std::ranges::equal(*input.shape, shape, [](const Dimension& axis, int64_t size) {
           return axis.size.value_or(size) == size;
         });
}

std::set<std::string> axis_names(const Network& network) {
  std::set<std::string> names;
  for (const Signature& input : network.inputs()) {
    for (const Dimension& axis : input.shape.value_or(std::vector<Dimension>{})) {
      if (!axis.size) names.insert(axis.name);
    }
  }
  return names;
}

/// An axis name such as "past + 2*length + 1", as exporters write for a size that follows from
/// others. Any other name is a sum of itself.
struct Sum {
  int64_t constant = 0;
  std::vector<std::pair<int64_t, std::string>> terms;  ///< each factor, and its name
};

Sum as_sum(const std::string& name) {
  Sum sum;
  for (const auto part : std::views::split(name, '+')) {
    const std::string_view term = trimmed({part.begin(), part.end()});
    int32_t number = 1;
    const auto [end, error] = std::from_chars(term.data(), term.data() + term.size(), number);
    const std::string_view rest = trimmed(term.substr(end - term.data()));
    if (error == std::errc() && rest.empty()) {
      sum.constant += number;
    } else if (error == std::errc() && rest.starts_with('*')) {
      sum.terms.emplace_back(number, trimmed(rest.substr(1)));
    } else {
      sum.terms.emplace_back(1, term);
    }
  }
  return sum;
}

}  // namespace

void refuse_input(const Network& network, const std::string& problem) {
  if (network.inputs().empty()) fail("{}; {} has no inputs", problem, network.name());
  fail("{}; {} takes {}", problem, network.name(),
       join(network.inputs(), ", ", [](const Signature& input) {
         return fmt::format("\"{}\" {}", input.name, to_string(input));
       }));
}

const Signature* find_input(const Network& network, const std::string& name) {
  for (const auto* inputs : {&network.inputs(), &network.optional_inputs()}) {
    const auto found = std::ranges::find(*inputs, name, &Signature::name);
    if (found != inputs->end()) return &*found;
  }
  return nullptr;
}

void note_reused_axis_names(const Network& network, const NamedTensors& inputs) {
  std::map<std::string, std::map<int64_t, std::string>> uses;
  for (const Signature& input : network.inputs()) {
    const auto given = inputs.find(input.name);
    if (given == inputs.end() || !input.shape || !fits(input, given->second.shape())) continue;
    for (size_t i = 0; i < input.shape->size(); ++i) {
      const std::string& name = (*input.shape)[i].name;
      if (!name.empty()) uses[name].emplace(given->second.shape()[i], input.name);
    }
  }
  for (const auto& [name, sizes] : uses) {
    if (sizes.size() == 1) continue;
    notice(fmt::format("the axis name \"{}\" stands for different lengths: {}", name,
                       join(sizes, ", ", [](const auto& use) {
                         return fmt::format("{} in \"{}\"", use.first, use.second);
                       })));
  }
}

InputSizes::InputSizes(const Network& network, const InputSources& sources)
    : network_(network), sources_(sources), named_(sources.dimensions) {
  const std::set<std::string> names = axis_names(network);
  for (const auto& [name, size] : sources.dimensions) {
    if (!names.contains(name)) refuse_input(network, "no dynamic axis is named \"" + name + '"');
  }
  if (sources.batch) {
    check_batch(*sources.batch);
    for (const Signature& input : network.inputs()) {
      const Dimension* axis = first_axis(input);
      if (axis != nullptr && !axis->size && !axis->name.empty()) {
        named_.emplace(axis->name, *sources.batch);
      }
    }
  }
  stated_ = named_;
  for (const auto& [name, shape] : sources.shapes) {
    const Signature* input = find_input(network, name);
    if (input == nullptr) refuse_input(network, "there is no input \"" + name + '"');
    if (!fits(*input, shape)) {
      refuse_input(network, fmt::format("\"{}\" cannot have the shape {}", name, to_string(shape)));
    }
    for (size_t i = 0; input->shape && i < shape.size(); ++i) {
      const Dimension& axis = (*input->shape)[i];
      if (axis.size || axis.name.empty()) continue;
      if (const int64_t size = named_.emplace(axis.name, shape[i]).first->second;
          size != shape[i] && stated_.contains(axis.name)) {
        refuse_input(network,
                     fmt::format("\"{}\" is given as both {} and {}", axis.name, size, shape[i]));
      }
    }
  }
}

void InputSizes::check_batch(int64_t batch) const {
  const auto takes_it = [&](const Signature& input) {
    const Dimension* axis = first_axis(input);
    return !input.shape || (axis != nullptr && axis->size.value_or(batch) == batch);
  };
  if (std::ranges::none_of(network_.inputs(), takes_it)) {
    refuse_input(network_, fmt::format("a batch of {} needs a dynamic first axis", batch));
  }
}

Signature InputSizes::narrowed(Signature input) const { return narrowed(std::move(input), named_); }

Signature InputSizes::narrowed(Signature input, const std::map<std::string, int64_t>& sizes) const {
  if (const auto stated = sources_.shapes.find(input.name); stated != sources_.shapes.end()) {
    input.shape.emplace();
    for (const int64_t size : stated->second) input.shape->push_back({size});
  }
  for (size_t i = 0; input.shape && i < input.shape->size(); ++i) {
    Dimension& axis = (*input.shape)[i];
    if (!axis.size && sizes.contains(axis.name)) axis.size = sizes.at(axis.name);
    if (!axis.size && i == 0) axis.size = sources_.batch;
  }
  return input;
}

void InputSizes::observe(const Signature& input, const Shape& shape, const std::string& source) {
  observed_.insert(input.name);
  const Signature expected = narrowed(input, stated_);
  if (!fits(expected, shape)) {
    refuse_input(network_, fmt::format("input \"{}\" must be {}, but {} has the shape {}",
                                       input.name, to_string(expected), source, to_string(shape)));
  }
  for (size_t i = 0; input.shape && i < shape.size(); ++i) {
    const Dimension& axis = (*input.shape)[i];
    if (!axis.size && !axis.name.empty()) named_.emplace(axis.name, shape[i]);
    if (!axis.size && i == 0 && !seen_batch_) seen_batch_ = shape[i];
  }
}

std::optional<int64_t> InputSizes::size_named(const std::string& name) const {
  if (named_.contains(name)) return named_.at(name);
  const auto starts_with_it = [&](const Signature& input) {
    return first_axis(input) != nullptr && first_axis(input)->name == name;
  };
  if (!name.empty() && std::ranges::any_of(network_.inputs(), starts_with_it)) return batch();
  return {};
}

std::optional<int64_t> InputSizes::size_of(const Dimension& axis, bool is_first) const {
  if (axis.size) return axis.size;
  const std::optional<int64_t> otherwise = is_first ? std::optional(batch()) : std::nullopt;
  const Sum sum = as_sum(axis.name);
  int64_t total = sum.constant;
  for (const auto& [factor, name] : sum.terms) {
    const std::optional<int64_t> size = size_named(name);
    int64_t term = 0;
    if (!size || __builtin_mul_overflow(factor, *size, &term) ||
        __builtin_add_overflow(total, term, &total)) {
      return otherwise;
    }
  }
  return sum.terms.empty() || total < 0 ? otherwise : total;
}

std::vector<std::string> InputSizes::missing_options(const Signature& input) const {
  const Signature known = narrowed(input);
  const std::string whole = "--shape " + shell_quoted(input.name + "=AxBx...");
  if (!known.shape) return {whole};
  const std::set<std::string> axes = axis_names(network_);
  std::vector<std::string> options;
  const auto ask_for = [&](const std::string& name) {
    options.push_back("--dim " + shell_quoted(name + "=N"));
  };
  for (size_t i = 0; i < known.shape->size(); ++i) {
    const Dimension& axis = (*known.shape)[i];
    if (size_of(axis, i == 0)) continue;
    if (axis.name.empty()) return {whole};
    Sum unknown = as_sum(axis.name);
    std::erase_if(unknown.terms, [&](const auto& term) { return size_named(term.second); });
    const auto is_axis = [&](const auto& term) { return axes.contains(term.second); };
    if (unknown.terms.empty() || !std::ranges::all_of(unknown.terms, is_axis)) {
      ask_for(axis.name);
    } else {
      for (const auto& term : unknown.terms) ask_for(term.second);
    }
  }
  return options;
}

void InputSizes::ask_for_sizes(const Signature& input) const {
  std::vector<std::string> options;
  const auto add_those_of = [&](const Signature& one) {
    const std::vector<std::string> missing = missing_options(one);
    for (const std::string& option : missing) {
      if (std::ranges::count(options, option) == 0) options.push_back(option);
    }
    return !missing.empty();
  };
  add_those_of(input);
  int others = 0;
  for (const Signature& other : network_.inputs()) {
    if (other.name != input.name && !observed_.contains(other.name)) others += add_those_of(other);
  }
  throw UnknownSize(
      fmt::format("input \"{}\" is {}{} with {}", input.name, to_string(narrowed(input)),
                  others == 0 ? "; give it a value, or its size"
                              : fmt::format(", and the size of {} other input{} is unknown too; "
                                            "give them values, or their sizes",
                                            others, others == 1 ? "" : "s"),
                  join(options, " ")));
}

Shape InputSizes::shape_of(const Signature& input) const {
  const Signature known = narrowed(input);
  if (!known.shape) ask_for_sizes(input);
  Shape shape;
  for (const Dimension& axis : *known.shape) {
    const std::optional<int64_t> size = size_of(axis, shape.empty());
    if (!size) ask_for_sizes(input);
    shape.push_back(*size);
  }
  return shape;
}

}  // namespace netlap
