#include <algorithm>
#include <cctype>

#include "models/builtin/open_network.h"
#include "tools/command.h"
#include "tools/help.h"
#include "tools/terminal.h"

namespace netlap {
namespace {

/// The words that an option's value may be, with spaces between them; empty if it is free.
std::string words_of(const Option& option) {
  std::vector<std::string> words;
  for (const std::string& choice : split(option.value, '|')) {
    const std::string word = choice.substr(0, choice.find_first_of("[:,"));
    if (!word.empty() && std::islower(static_cast<unsigned char>(word[0])) != 0) {
      words.push_back(word);
    }
  }
  return join(words, " ");
}

std::string operand_words(const Command& command) {
  if (command.operands.find("MODEL") != std::string::npos) return join(built_in_names(), " ");
  return words_of({.value = command.operands});
}

std::vector<Option> options_of(const Command& command) {
  std::vector<Option> options;
  for (const OptionGroup& group : groups_of(command)) {
    options.insert(options.end(), group.options.begin(), group.options.end());
  }
  return options;
}

std::string bash_case(const Command& command) {
  std::string values;
  std::string names;
  for (const Option& option : options_of(command)) {
    names += " --" + option.name;
    if (option.value.empty()) continue;
    values +=
        fmt::format("      --{}{}) words='{}' ;;\n", option.name,
                    option.letter != 0 ? fmt::format("|-{}", option.letter) : "", words_of(option));
  }
  return fmt::format(
      "    {})\n      case $previous in\n{}"
      "      *) [[ $current == -* ]] && words='{}' || {{ words='{}'; operand=1; }} ;;\n"
      "      esac ;;\n",
      command.name, values, names.substr(1), operand_words(command));
}

std::string bash_script(const std::vector<Command>& commands) {
  return fmt::format(R"(_netlap() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD-1]}}
  local words= operand= file
  if ((COMP_CWORD == 1)); then
    words='{} help --version'
  else
    case ${{COMP_WORDS[1]}} in
{}    esac
  fi
  COMPREPLY=($(compgen -W "$words" -- "$current"))
  if [[ $operand || -z $words ]]; then
    while IFS= read -r file; do COMPREPLY+=("$file"); done < <(compgen -f -- "$current")
  fi
}}
complete -o filenames -F _netlap netlap
)",
                     join(commands, " ", [](const Command& command) { return command.name; }),
                     join(commands, "", bash_case));
}

std::string fish_text(std::string_view text) {
  std::string result = "'";
  for (const char c : text)
    result += c == '\'' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return result + "'";
}

std::string fish_lines(const Command& command) {
  const std::string start =
      fmt::format("complete -c netlap -n '__fish_seen_subcommand_from {}'", command.name);
  std::string text =
      fmt::format("complete -c netlap -n __fish_use_subcommand -f -a {} -d {}\n{} -a '{}'\n",
                  command.name, fish_text(command.summary), start, operand_words(command));
  for (const Option& option : options_of(command)) {
    text += fmt::format("{} -l {} -d {}", start, option.name, fish_text(option.help));
    if (option.letter != 0) text += fmt::format(" -s {}", option.letter);
    const std::string words = words_of(option);
    if (!option.value.empty()) text += words.empty() ? " -r" : fmt::format(" -x -a '{}'", words);
    text += '\n';
  }
  return text;
}

Status completion(const Arguments& arguments) {
  const std::string& shell = arguments.operands[0];
  if (shell == "bash") {
    print_text(bash_script(all_commands()));
  } else if (shell == "zsh") {
    print_text("autoload -U +X compinit bashcompinit && compinit && bashcompinit\n" +
               bash_script(all_commands()));
  } else if (shell == "fish") {
    print_text(join(all_commands(), "", fish_lines));
  } else {
    fail("unknown shell \"{}\"; expected bash, zsh or fish", shell);
  }
  return Status::Done;
}

}  // namespace

Command completion_command() {
  return {.name = "completion",
          .summary = "Print a script that completes commands and options in a shell",
          .operands = "bash|zsh|fish",
          .least_operands = 1,
          .most_operands = 1,
          .examples = {"source <(netlap completion bash)", "netlap completion fish | source"},
          .run = completion};
}

}  // namespace netlap
