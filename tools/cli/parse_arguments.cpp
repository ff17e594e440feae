#include "tools/cli/parse_arguments.h"

#include <algorithm>

// <regex> doubles the time to compile this file, and overflows the stack on a long argument.
#define CXXOPTS_NO_REGEX
#include <cxxopts.hpp>

#include "runtime/base/text.h"
#include "tools/cli/help.h"
#include "tools/cli/nearest_name.h"

namespace netlap {
namespace {

/// The names of the commands that have this option.
std::vector<std::string> commands_with(const std::string& option) {
  std::vector<std::string> names;
  for (const Command& command : all_commands()) {
    if (std::ranges::count(options_of(command), option, &Option::name) > 0)
      names.push_back(command.name);
  }
  return names;
}

/// Throws if a word looks like an option of the command, but is none.
void suggest_option(const Command& command, const std::vector<std::string>& words) {
  std::vector<std::string> names;
  for (const Option& option : options_of(command)) names.push_back(option.name);
  for (const std::string& word : words) {
    const std::string given = word.substr(0, word.find('='));
    const size_t dashes = given.find_first_not_of('-');
    if (dashes == 0 || dashes == std::string::npos || given.size() <= 2) continue;
    const std::string name = given.substr(dashes);
    const std::vector<std::string> owners = commands_with(name);
    if (!owners.empty() && std::ranges::count(names, name) == 0)
      fail("{} has no option {}; it is for {}", command.name, given, join(owners, ", "));
    const std::optional<std::string> nearest = nearest_name(name, names);
    if (!nearest || given == "--" + *nearest) continue;
    fail("{} has no option {}; did you mean --{}?", command.name, given, *nearest);
  }
}

}  // namespace

Arguments parse_arguments(const Command& command, const std::vector<std::string>& words) {
  cxxopts::Options parser(command.name);
  for (const OptionGroup& group : groups_of(command)) {
    for (const Option& option : group.options) {
      auto value = cxxopts::value<std::string>();
      if (option.is_flag()) value->implicit_value("true");
      parser.add_option("", option.letter != 0 ? std::string(1, option.letter) : "", option.name,
                        "", value, "");
    }
  }
  std::vector<const char*> pointers;
  for (const std::string& word : words) pointers.push_back(word.c_str());
  try {
    const auto result = parser.parse(static_cast<int>(pointers.size()), pointers.data());
    Arguments arguments{.operands = result.unmatched(), .words = words};
    for (const cxxopts::KeyValue& given : result.arguments()) {
      if (given.value().empty() || given.value().starts_with("--")) {
        fail("--{} needs a value", given.key());
      }
      arguments.options[given.key()].push_back(given.value());
    }
    return arguments;
  } catch (const InputError&) {
    throw;
  } catch (const std::exception& error) {  // the library's own types change between its versions
    suggest_option(command, words);
    fail("{}; `netlap {} --help` lists the options", error.what(), command.name);
  }
}

}  // namespace netlap
