#pragma once

#include <string>

#include "graph/options.h"
#include "models/builtin/open_network.h"
#include "models/files/inputs.h"
#include "models/files/json.h"
#include "runtime/measure/profile.h"
#include "tools/cli/command.h"

namespace netlap {

// The options that several commands take, each group beside the function that reads it. A reader
// gives the defaults for options that the command does not have.

/// --device.
OptionGroup device_options();
/// For `open_backend` or `Model`.
std::string read_device(const Arguments& arguments);

/// Sizes the process's thread pool if --threads is given.
void apply_threads(const Arguments& arguments);

/// --weights, --seed.
OptionGroup model_options();
/// Opens the first operand. Also reads --precision and --layout.
Network read_network(const Arguments& arguments);

/// -i, --inputs, --batch, --dim, --shape.
OptionGroup input_options();
/// --image-mean, --image-std, --image-crop, --sample-rate, --no-normalize.
OptionGroup media_options();
/// Reads both groups.
InputSources read_input_sources(const Arguments& arguments);

/// --precision, --keep-fp32, --tensor-ops.
OptionGroup precision_options();
/// --tune, --tune-budget, --workspace-limit, --layout, --contiguity, --deterministic, --pin,
/// --choices, --save-choices.
OptionGroup tuning_options();
/// Reads both groups.
CompileOptions read_compile_options(const Arguments& arguments);

/// --warmup, --duration.
OptionGroup timing_options();
TimingOptions read_timing(const Arguments& arguments);

/// --json.
Option json_option();
/// JSON in which no name can act on a terminal that shows it.
std::string json_text(const Json& json, bool indented = true);
/// Does nothing unless --json is given.
void write_json(const Arguments& arguments, const Json& result);
/// Writes to the file that an Output option names, or to stdout for "-". It must have been given.
void write_output(const Arguments& arguments, const std::string& option, std::string_view content);

}  // namespace netlap
