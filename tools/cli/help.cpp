#include "tools/cli/help.h"

#include <set>

#include "models/builtin/open_network.h"
#include "tools/cli/terminal.h"
#include "tools/options/run_options.h"

namespace netlap {
namespace {

std::string model_help() {
  return wrapped(
      fmt::format("MODEL is an .onnx file, a built-in network ({}) or one layer "
                  "(conv:c=64,k=64,h=56,w=56,kernel=3 or gemm:m=512,n=512,k=512).",
                  join(built_in_names(), ", ")));
}

/// A term, and its meaning wrapped in a column beside it.
std::string entry(const std::string& term, std::string_view meaning, size_t column) {
  if (term.size() + 4 <= column) return wrapped(meaning, fmt::format("  {:{}}", term, column - 2));
  return fmt::format("  {}\n{}", term, wrapped(meaning, std::string(column, ' ')));
}

std::string spelling_of(const Option& option) {
  return fmt::format("{}--{}{}{}", option.letter != 0 ? fmt::format("-{}, ", option.letter) : "",
                     option.name, option.is_flag() ? "" : " ", option.value);
}

}  // namespace

std::vector<OptionGroup> groups_of(const Command& command) {
  std::vector<OptionGroup> groups = command.groups;
  groups.push_back(
      {"General", {threads_option(), {.name = "help", .help = "Show this text", .letter = 'h'}}});
  std::set<std::string> seen;
  for (OptionGroup& group : groups) {
    std::erase_if(group.options, [&](const Option& o) { return !seen.insert(o.name).second; });
  }
  return groups;
}

std::vector<Option> options_of(const Command& command) {
  std::vector<Option> options;
  for (const OptionGroup& group : groups_of(command)) {
    options.insert(options.end(), group.options.begin(), group.options.end());
  }
  return options;
}

std::string program_help(const std::vector<Command>& commands) {
  std::string text =
      "netlap runs, trains and times ONNX models.\n\n"
      "Usage: netlap COMMAND [ARGUMENTS] [OPTIONS]\n\nCommands:\n";
  for (const Command& command : commands) text += entry(command.name, command.summary, 14);
  return text + '\n' + model_help() +
         "\nExamples:\n  netlap profile resnet50\n  netlap profile --help\n  netlap --version\n";
}

std::string command_help(const Command& command) {
  std::string text = wrapped(command.summary + '.');
  text += fmt::format("\nUsage: netlap {} {}{}[OPTIONS]\n", command.name, command.operands,
                      command.operands.empty() ? "" : " ");
  if (command.operands.find("MODEL") != std::string::npos) text += '\n' + model_help();
  text += "\nExamples:\n";
  for (const std::string& example : command.examples) text += "  " + example + '\n';
  for (const OptionGroup& group : groups_of(command)) {
    if (!group.options.empty()) text += '\n' + group.title + ":\n";
    for (const Option& option : group.options) text += entry(spelling_of(option), option.help, 30);
  }
  return text;
}

std::string version_line() { return "netlap " NETLAP_VERSION "\n"; }

}  // namespace netlap
