#pragma once

#include <string>

#include "models/files/inputs.h"
#include "models/files/json.h"
#include "runtime/measure/profile.h"
#include "tools/cli/command.h"
#include "tools/options/run_options.h"

namespace netlap {

// Readers of the options that several commands take. Each gives the defaults for options that the
// command does not have. The groups that Python shares are declared in run_options.h.

/// For `open_backend` or `Model`.
std::string read_device(const Arguments& arguments);
/// Sizes the process's thread pool if --threads is given.
void apply_threads(const Arguments& arguments);
/// Opens the first operand.
Network read_network(const Arguments& arguments);
CompileOptions read_compile_options(const Arguments& arguments);
/// `total_steps` is the length of the run, for the cosine schedule.
TrainOptions read_train_options(const Arguments& arguments,
                                int64_t total_steps = RunOptions::kEndlessSteps);

/// -i, --inputs, --batch, --dim, --shape.
OptionGroup input_options();
/// --image-mean, --image-std, --image-crop, --sample-rate, --no-normalize.
OptionGroup media_options();
/// Reads both groups.
InputSources read_input_sources(const Arguments& arguments);

/// --warmup, --duration.
OptionGroup timing_options();
TimingOptions read_timing(const Arguments& arguments);

/// Whether the path is a folder, or ends in a slash. An Output option whose value is PATH may name
/// one, and the command then checks the files that it will write there.
bool names_folder(const std::filesystem::path& path);

/// --json.
Option json_option();
/// JSON with every control character escaped, so that it is safe to print in a terminal.
std::string json_text(const Json& json, bool indented = true);
/// Does nothing unless --json is given.
void write_json(const Arguments& arguments, const Json& result);
/// Writes to the file that an Output option names, or to stdout for "-". It must have been given.
void write_output(const Arguments& arguments, const std::string& option, std::string_view content);

}  // namespace netlap
