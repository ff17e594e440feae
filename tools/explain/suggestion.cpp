#include "tools/explain/suggestion.h"

#include <algorithm>

#include "runtime/base/text.h"
#include "tools/cli/help.h"
#include "tools/report/terminal_text.h"

namespace netlap {
namespace {

std::vector<Option> options_taken_by(const std::string& name) {
  static const std::vector<Command> commands = all_commands();
  return options_of(*std::ranges::find(commands, name, &Command::name));
}

}  // namespace

std::string shell_option(const std::string& option, const std::string& value) {
  return fmt::format("--{} {}", option, shell_word(value));
}

std::string suggested_command(const ProfileRecord& record, const std::string& command,
                              const std::vector<GivenOption>& options) {
  std::vector<GivenOption> all = record.options;
  std::erase_if(all, [&](const GivenOption& given) {
    return std::ranges::count(options, given.name, &GivenOption::name) > 0;
  });
  all.insert(all.end(), options.begin(), options.end());

  const std::string model = record.model.empty() ? "MODEL" : record.model;
  std::string text = fmt::format("`netlap {} {}", command,
                                 shell_word(model.starts_with('-') ? "./" + model : model));
  const std::vector<Option> taken = options_taken_by(command);
  for (const auto& [name, value] : all) {
    const auto option = std::ranges::find(taken, name, &Option::name);
    if (option == taken.end() || value.empty()) continue;
    text += ' ' + (option->is_flag() ? "--" + name : shell_option(name, value));
  }
  return text + '`';
}

// Pins and saved choices are left out of these two, since they hold for one plan only. Only
// `profile` can generate tokens, so it stands in for the other commands there.

std::string suggested_comparison(const ProfileRecord& record, const std::string& option,
                                 const std::string& values) {
  if (record.decoding) return suggested_command(record, "profile", {}) + " with each --" + option;
  return suggested_command(record, "compare", {{"pin"}, {"choices"}, {option, values}});
}

std::string suggested_sweep(const ProfileRecord& record) {
  if (record.decoding) {
    return suggested_command(
        record, "profile",
        {{"shape"}, {"input"}, {"inputs"}, {"batch", std::to_string(8 * record.batch)}});
  }
  const std::string range = fmt::format("batch={}:{}:x2", record.batch, 32 * record.batch);
  return suggested_command(
      record, "sweep",
      {{"pin"}, {"choices"}, {"batch"}, {"shape"}, {"input"}, {"inputs"}, {"over", range}});
}

}  // namespace netlap
