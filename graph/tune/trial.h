#pragma once

#include "graph/options.h"
#include "ops/launch/backend.h"
#include "runtime/execute/program.h"

namespace netlap {

/// Gives a launch the engine's kernel. Throws an Error if the engine cannot serve it.
void install(const Engine& engine, const CompileOptions& options, Launch& launch);

/// The call alone, ready for the tuner, with a port for each operand.
Program trial_of(const Call& call, const Engine& engine, const CompileOptions& options);

/// Adds a port in a buffer just large enough, in which the view keeps its alignment.
Operand add_port(Program& program, View view, Buffer::Kind kind);

}  // namespace netlap
