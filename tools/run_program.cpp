#include <algorithm>
#include <filesystem>
#include <new>

#include "runtime/file.h"
#include "runtime/notice.h"
#include "tools/command.h"
#include "tools/help.h"
#include "tools/parse_arguments.h"
#include "tools/shared_options.h"
#include "tools/terminal.h"
#include "tools/train_flags.h"

namespace netlap {
namespace {

const Command& find_command(const std::vector<Command>& commands, const std::string& name) {
  const auto found = std::ranges::find(commands, name, &Command::name);
  if (found == commands.end()) {
    fail("unknown command \"{}\"; expected one of {}", name,
         join(commands, ", ", [](const Command& command) { return command.name; }));
  }
  return *found;
}

void check_operands(const Command& command, const std::vector<std::string>& operands) {
  if (operands.size() < command.least_operands) {
    fail("{} needs {}, as in: {}", command.name, command.operands, command.examples.front());
  }
  if (operands.size() > command.most_operands) {
    fail("unexpected argument \"{}\"; usage: netlap {} {} [OPTIONS]",
         operands[command.most_operands], command.name, command.operands);
  }
}

void check_option(const Option& option, const Arguments& arguments) {
  const std::string value = arguments.text(option.name);
  if (option.value.empty() && value != "true") fail("--{} takes no value", option.name);
  if (option.kind == Option::Kind::Output && value != "-") check_writable(value);
}

/// The paths that the output option `writer` must leave alone. A trained model may replace the
/// model, and saved choices those that were read.
std::vector<std::string> paths_to_keep(const Command& command, const Arguments& arguments,
                                       const std::string& writer) {
  std::vector<std::string> paths;
  if (command.name != "train" || writer != "output") paths = arguments.operands;
  for (const OptionGroup& group : command.groups) {
    for (const Option& option : group.options) {
      const bool is_path = option.value.ends_with("FILE") || option.value == "PATH";
      if (!is_path || option.kind == Option::Kind::Output) continue;
      if (option.name == "choices" && writer == "save-choices") continue;
      for (const std::string& text : arguments.texts(option.name)) {
        paths.push_back(text);
        if (option.name == "input") paths.push_back(text.substr(text.find('=') + 1));
      }
    }
  }
  return paths;
}

void check_replaces_no_input(const Command& command, const Arguments& arguments,
                             const std::string& writer) {
  const std::string written = arguments.text(writer);
  std::error_code ignored;
  if (written == "-" || !std::filesystem::is_regular_file(written, ignored)) return;
  for (const std::string& path : paths_to_keep(command, arguments, writer)) {
    if (std::filesystem::equivalent(path, written, ignored)) {
      fail("--{} would replace {}, which this command reads", writer, path);
    }
  }
}

void check_options(const Command& command, const Arguments& arguments) {
  std::map<std::filesystem::path, std::string> writers;
  for (const OptionGroup& group : groups_of(command)) {
    for (const Option& option : group.options) {
      if (!arguments.has(option.name)) continue;
      check_option(option, arguments);
      if (option.kind != Option::Kind::Output) continue;
      check_replaces_no_input(command, arguments, option.name);
      const std::filesystem::path path = arguments.text(option.name);
      const auto [first, is_new] = writers.emplace(path.lexically_normal(), option.name);
      if (!is_new && path != "/dev/null") {
        fail("--{} and --{} both write to {}", first->second, option.name, path.string());
      }
    }
  }
  reserve_stdout(writers.contains("-"));
}

/// These would otherwise time inference while the user believes it to be training.
void note_idle_training_options(const Command& command, const Arguments& arguments) {
  if (command.name == "train" || arguments.has("train")) return;
  for (const Option& option : train_step_options().options) {
    if (arguments.has(option.name)) notice("--" + option.name + " has no effect without --train");
  }
}

Status show(const std::string& text) {
  print_text(text);
  return Status::Done;
}

Status dispatch_command(const std::vector<std::string>& words) {
  const std::vector<Command> commands = all_commands();
  if (words.empty()) {
    print_text(program_help(commands));
    fail("expected a command");
  }
  if (words[0] == "--version") return show(version_line());
  if (words[0] == "help" || words[0] == "--help" || words[0] == "-h") {
    return show(words.size() > 1 ? command_help(find_command(commands, words[1]))
                                 : program_help(commands));
  }
  const Command& command = find_command(commands, words[0]);
  const Arguments arguments = parse_arguments(command, words);
  if (arguments.has("help")) return show(command_help(command));
  check_operands(command, arguments.operands);
  check_options(command, arguments);
  note_idle_training_options(command, arguments);
  apply_threads(arguments);
  return command.run(arguments);
}

int failed(Status status, std::string_view message) {
  print_error(message);
  return static_cast<int>(status);
}

}  // namespace

int run_program(const std::vector<std::string>& words) {
  report_to_stderr();
  reserve_stdout(false);
  try {
    return static_cast<int>(dispatch_command(words));
  } catch (const DeviceError& error) {
    return failed(Status::DeviceFailed, error.what());
  } catch (const std::bad_alloc&) {
    return failed(Status::DeviceFailed, "out of host memory");
  } catch (const Error& error) {
    return failed(Status::BadInput, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    return failed(Status::BadInput, error.path1().string() + ": " + error.code().message());
  } catch (const std::exception& error) {
    return failed(Status::BadInput, std::string("internal fault: ") + error.what());
  }
}

}  // namespace netlap
