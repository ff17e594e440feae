#include "tools/explain/variants.h"

#include <algorithm>
#include <array>

#include "runtime/base/text.h"
#include "tools/cli/shared_options.h"
#include "tools/profile/step.h"
#include "tools/quantize/calibration.h"

namespace netlap {
namespace {

constexpr std::array kListed = {"precision", "tensor-ops", "layout", "contiguity", "tune"};
constexpr size_t kMaxVariants = 16;

std::vector<Variant> by_operand(const Arguments& arguments) {
  std::vector<Variant> variants;
  for (const std::string& operand : arguments.operands) {
    variants.push_back({arguments.operands.size() > 1 ? operand : "", arguments});
    variants.back().arguments.operands = {operand};
  }
  return variants;
}

}  // namespace

std::vector<OptionGroup> variant_options() {
  std::vector<OptionGroup> groups = step_options();
  for (OptionGroup& group : groups) {
    std::erase_if(group.options, [](const Option& one) { return one.name == "save-choices"; });
    for (Option& option : group.options) {
      if (std::ranges::count(kListed, option.name) > 0) option.help += ". Takes a list, A,B";
    }
  }
  return groups;
}

Arguments with_dimension(Arguments arguments, const std::string& name, int64_t value) {
  arguments.options["dim"].push_back(fmt::format("{}={}", name, value));
  return arguments;
}

Arguments with_size(Arguments arguments, const std::string& name, int64_t value) {
  if (const auto model = with_layer_size(arguments.operands[0], name, value)) {
    arguments.operands[0] = *model;
  } else if (name == "batch") {
    arguments = arguments.with("batch", std::to_string(value));
  } else {
    arguments = with_dimension(arguments, name, value);
  }
  return arguments;
}

Arguments unpinned(Arguments arguments) {
  for (const char* name : {"pin", "choices"}) arguments.options.erase(name);
  return arguments;
}

std::string joined_names(const std::string& first, const std::string& second) {
  return first.empty() || second.empty() ? first + second : first + ", " + second;
}

std::vector<Variant> variants_of(const Arguments& arguments, bool may_quantize) {
  std::vector<Variant> variants = by_operand(arguments);
  for (const std::string option : kListed) {
    const std::vector<std::string> values = split(arguments.text(option), ',');
    if (values.size() < 2) continue;
    if (variants.size() * values.size() > kMaxVariants) {
      fail("the lists make more than {} variants; give fewer values", kMaxVariants);
    }
    std::vector<Variant> more;
    for (const Variant& given : variants) {
      for (const std::string& value : values) {
        more.push_back(
            {joined_names(given.name, option == "precision" ? value : option + ' ' + value),
             given.arguments.with(option, value)});
      }
    }
    variants = std::move(more);
  }
  for (Variant& variant : variants) {
    const std::string precision = variant.arguments.text("precision");
    if (may_quantize && quantized_type_named(precision)) {
      variant.quantized = precision;
      variant.arguments = variant.arguments.with("precision", "fp16");
    }
    read_compile_options(variant.arguments);
  }
  return variants;
}

}  // namespace netlap
