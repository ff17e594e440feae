#include "tools/profile/saved_choices.h"

#include <set>

#include "models/files/file_kind.h"
#include "runtime/base/text.h"
#include "runtime/execute/launch_choices.h"
#include "tools/cli/shared_options.h"
#include "tools/profile/record.h"

namespace netlap {

void save_choices(const Arguments& arguments, const Program& program) {
  if (!arguments.has("save-choices")) return;
  Json choices = Json::array();
  std::set<std::string> seen;
  for (const Launch& launch : program.launches) {
    for (const Choice& choice : choices_behind(launch.info)) {
      if (!seen.insert(choice.key).second) continue;
      choices.push(Json::object({{"layer", launch.info.origin.layer()},
                                 {"winner", choice.winner},
                                 {"work", choice.key}}));
    }
  }
  write_output(arguments, "save-choices",
               json_text(Json::object({{"schema", kSchema}, {"choices", std::move(choices)}})));
}

std::map<std::string, std::string> load_choices(const std::string& path) {
  const Json file = Json::load(path);
  return reading(path, [&] {
    if (!file.find("choices")) fail("it was not written by --save-choices");
    expect_schema(file);
    std::map<std::string, std::string> choices;
    for (const Json& choice : file["choices"].items()) {
      choices[choice["work"].text()] = choice["winner"].text();
    }
    return choices;
  });
}

}  // namespace netlap
