#pragma once

#include <map>
#include <string>

#include "runtime/execute/program.h"

namespace netlap {

struct Arguments;

/// Writes the choices behind `program` if --save-choices is given.
void save_choices(const Arguments& arguments, const Program& program);

/// Reads such a file, for `CompileOptions::choices`.
std::map<std::string, std::string> load_choices(const std::string& path);

}  // namespace netlap
