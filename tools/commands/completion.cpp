#include <algorithm>
#include <cctype>

#include "models/builtin/open_network.h"
#include "tools/cli/command.h"
#include "tools/cli/help.h"
#include "tools/cli/terminal.h"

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

std::string shell_case(const Command& command) {
  std::string values;
  std::string names;
  for (const Option& option : options_of(command)) {
    names += " --" + option.name;
    if (option.value.empty()) continue;
    values +=
        fmt::format("      --{}{}) choices='{}' ;;\n", option.name,
                    option.letter != 0 ? fmt::format("|-{}", option.letter) : "", words_of(option));
  }
  return fmt::format(
      "    {})\n      case $previous in\n{}"
      "      *) [[ $current == -* ]] && choices='{}' || {{ choices='{}'; operand=1; }} ;;\n"
      "      esac ;;\n",
      command.name, values, names.substr(1), operand_words(command));
}

/// A function for bash and zsh. From the cursor's position, the command, and the previous and
/// current word, it sets `choices`, and `operand` if a file would do as well.
std::string chooser(const std::vector<Command>& commands) {
  return fmt::format(R"(_netlap_choose() {{
  local previous=$3 current=$4
  if (($1 == 1)); then
    choices='{} help --version'
  else
    case $2 in
{}    esac
  fi
}}
)",
                     join(commands, " ", [](const Command& command) { return command.name; }),
                     join(commands, "", shell_case));
}

constexpr const char* kBash = R"(_netlap() {
  local current=${COMP_WORDS[COMP_CWORD]} choices= operand= file
  _netlap_choose "$COMP_CWORD" "${COMP_WORDS[1]}" "${COMP_WORDS[COMP_CWORD-1]}" "$current"
  COMPREPLY=($(compgen -W "$choices" -- "$current"))
  if [[ $operand || -z $choices ]]; then
    while IFS= read -r file; do COMPREPLY+=("$file"); done < <(compgen -f -- "$current")
  fi
}
complete -o filenames -F _netlap netlap
)";

constexpr const char* kZsh = R"(_netlap() {
  local choices= operand=
  _netlap_choose $((CURRENT - 1)) "$words[2]" "$words[CURRENT-1]" "$words[CURRENT]"
  compadd -- ${=choices}
  if [[ -n $operand || -z $choices ]]; then _files; fi
}
(($+functions[compdef])) || { autoload -U compinit && compinit }
compdef _netlap netlap
)";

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
  if (shell == "bash" || shell == "zsh") {
    print_text(chooser(all_commands()) + (shell == "bash" ? kBash : kZsh));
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
