#include "models/files/input_sizes.h"

#include <algorithm>
#include <set>

#include "runtime/base/notice.h"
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

Shape InputSizes::shape_of(const Signature& input) const {
  const Signature known = narrowed(input);
  const auto ask_for = [&](const std::string& option) {
    throw UnknownSize(fmt::format("input \"{}\" is {}; give it a value, or its size with {}",
                                  input.name, to_string(known), option));
  };
  const std::string whole = fmt::format("--shape {}=AxBx...", input.name);
  if (!known.shape) ask_for(whole);
  Shape shape;
  for (const Dimension& axis : *known.shape) {
    if (!axis.size && !shape.empty()) {
      ask_for(axis.name.empty() ? whole : fmt::format("--dim {}=N", axis.name));
    }
    shape.push_back(axis.size.value_or(seen_batch_.value_or(1)));
  }
  return shape;
}

}  // namespace netlap
