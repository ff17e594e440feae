#include <algorithm>
#include <filesystem>
#include <new>

#include "models/audio/audio_file.h"
#include "models/files/file_kind.h"
#include "models/files/image.h"
#include "runtime/base/file.h"
#include "runtime/base/notice.h"
#include "runtime/base/planned_outputs.h"
#include "tools/cli/command.h"
#include "tools/cli/help.h"
#include "tools/cli/nearest_name.h"
#include "tools/cli/parse_arguments.h"
#include "tools/cli/shared_options.h"
#include "tools/cli/terminal.h"

namespace netlap {
namespace {

const Command& find_command(const std::vector<Command>& commands, const std::string& name) {
  const auto found = std::ranges::find(commands, name, &Command::name);
  if (found != commands.end()) return *found;
  std::vector<std::string> names;
  for (const Command& command : commands) names.push_back(command.name);
  if (const std::optional<std::string> nearest = nearest_name(name, names)) {
    fail("unknown command \"{}\"; did you mean {}?", name, *nearest);
  }
  fail("unknown command \"{}\"; expected one of {}", name, join(names, ", "));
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

/// In `--srt *.wav`, the first recording would be taken for the subtitles' name.
void expect_no_media(const Option& option, const std::filesystem::path& path) {
  std::error_code ignored;
  if (option.name == "output" || !std::filesystem::is_regular_file(path, ignored)) return;
  if (is_audio_file(path) || is_image_file(path) || extension_of(path) == ".onnx") {
    fail("--{0} would replace {1} with text; give --{0} the name of a file to write", option.name,
         path.string());
  }
}

void check_option(const Option& option, const Arguments& arguments) {
  const std::string value = arguments.text(option.name);
  if (option.is_flag() && value != "true") fail("--{} takes no value", option.name);
  if (option.kind != Option::Kind::Output || value == "-") return;
  check_writable(value);
  expect_no_media(option, value);
}

/// `train -o` may overwrite the model, and --save-choices the file of --choices.
bool may_replace_its_input(const Command& command, const Arguments& arguments,
                           const std::string& writer) {
  std::string read;
  if (command.name == "train" && writer == "output") read = arguments.operands.front();
  if (writer == "save-choices") read = arguments.text("choices");
  std::error_code ignored;
  return std::filesystem::equivalent(read, arguments.text(writer), ignored);
}

/// Returns the existing files that must not be read, since they will be replaced.
std::map<std::filesystem::path, std::string> check_options(const Command& command,
                                                           const Arguments& arguments) {
  std::map<std::filesystem::path, std::string> writers;
  for (const Option& option : options_of(command)) {
    if (!arguments.has(option.name)) continue;
    if (option.value == "PATH" && names_folder(arguments.text(option.name))) continue;
    check_option(option, arguments);
    if (option.kind != Option::Kind::Output) continue;
    const std::filesystem::path path = arguments.text(option.name);
    const auto [first, is_new] = writers.emplace(path.lexically_normal(), option.name);
    if (!is_new && path != "/dev/null") {
      fail("--{} and --{} both write to {}", first->second, option.name, path.string());
    }
  }
  reserve_stdout(writers.contains("-"));
  std::erase_if(writers, [&](const auto& entry) {
    std::error_code ignored;
    return entry.first == "-" || !std::filesystem::is_regular_file(entry.first, ignored) ||
           may_replace_its_input(command, arguments, entry.second);
  });
  return writers;
}

/// Without a notice, the user would believe that the run had trained, or had used mixed precision.
void warn_of_unused_options(const Command& command, const Arguments& arguments) {
  const bool has_own_precision = command.name == "compare" || command.name == "replay";
  if (arguments.has("keep-fp32") && !arguments.has("precision") && !has_own_precision) {
    notice("--keep-fp32 has no effect without --precision");
  }
  if (command.name == "train" || command.name == "eval" || arguments.has("train")) return;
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
  const PlannedOutputs outputs(check_options(command, arguments));
  warn_of_unused_options(command, arguments);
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
