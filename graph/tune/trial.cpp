#include "graph/tune/trial.h"

#include "runtime/base/text.h"
#include "runtime/execute/plan_memory.h"

namespace netlap {

Operand add_port(Program& program, View view, Buffer::Kind kind) {
  const int64_t size = size_of(view.dtype);
  view.offset -= view.first() - view.first() % (kBufferAlignment / size);
  program.buffers.push_back({.kind = kind, .bytes = view.end() * size});
  const Operand operand{static_cast<int>(program.buffers.size()) - 1, view};
  (kind == Buffer::Kind::Input ? program.inputs : program.outputs).push_back({"", operand});
  return operand;
}

void install(const Engine& engine, const CompileOptions& options, Launch& launch) {
  std::shared_ptr<Kernel> kernel = engine.instantiate();
  if (kernel->workspace_bytes() > options.workspace_limit && !engine.plain) {
    fail("its workspace of {} is over the limit of {}", format_bytes(kernel->workspace_bytes()),
         format_bytes(options.workspace_limit));
  }
  launch.kernel = std::move(kernel);
  launch.info.engine = engine.name;
  launch.info.tensor_cores = engine.tensor_cores;
  launch.info.deterministic = engine.deterministic;
  launch.info.on_host = engine.on_host;
  if (engine.on_host) launch.info.note = "runs on the CPU, with transfers: it has no GPU kernel";
}

Program trial_of(const Call& call, const Engine& engine, const CompileOptions& options) {
  Program program;
  Launch launch;
  for (const View& view : call.inputs)
    launch.inputs.push_back(add_port(program, view, Buffer::Kind::Input));
  for (const View& view : call.outputs)
    launch.outputs.push_back(add_port(program, view, Buffer::Kind::Output));
  install(engine, options, launch);
  program.add(std::move(launch));
  plan_memory(program, Concurrency::Serial);
  return program;
}

}  // namespace netlap
