#include "models/builtin/single_layer.h"
#include "tests/fuzz/targets.h"
#include "tools/cli/shared_options.h"
#include "tools/cli/terminal.h"
#include "tools/explain/range.h"

namespace netlap::fuzz {

void options(std::string_view bytes) {
  wrapped(shortened(bytes, 20) + clipped(bytes, 20), "", 30);
  Arguments arguments;
  for (const std::string& line : split(bytes, '\n')) {
    const size_t space = line.find(' ');
    const std::string name = line.substr(0, space);
    if (name == "choices" || name == "input") continue;  // these would look for files
    arguments.options[name].push_back(line.substr(space + 1));
  }
  if (arguments.has("over")) Range::parse(arguments.text("over"));
  read_input_sources(arguments);
  read_timing(arguments);
  read_train_options(arguments);
  const CompileOptions compile = read_compile_options(arguments);
  const std::string model = arguments.text("model");
  if (!is_single_layer(model)) return;
  with_layer_size(model, "k", 2);
  single_layer(model, {.precision = compile.precision, .layout = compile.layout});
}

}  // namespace netlap::fuzz
