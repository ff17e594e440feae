#pragma once

#include <memory>

#include "graph/ir/graph.h"
#include "graph/options.h"
#include "ops/launch/backend.h"
#include "runtime/execute/program.h"

namespace netlap {

/// Turns prepared graphs into programs for one backend: chooses among each region's candidates,
/// assigns layouts, fuses, picks engines and plans memory. Choices carry over from graph to graph.
class Compiler {
 public:
  Compiler(std::shared_ptr<Backend> backend, CompileOptions options);
  Compiler(Compiler&&) noexcept;
  Compiler& operator=(Compiler&&) noexcept;
  ~Compiler();

  /// Its ports are the graph's inputs and outputs, in order, and row-major.
  Program compile(Graph graph);
  /// For a program that is made while a caller waits for a result. Wherever there is another
  /// engine, it does without those that a library would compile in each process.
  Program compile_for_quick_loading(Graph graph);

  /// The same with no tuning, engines or workspaces. Quick, and touches no device: for sizes and
  /// layouts. It cannot be run.
  Program outline(Graph graph) const;

  Backend& backend() const;
  const CompileOptions& options() const;
  /// Wall time spent timing candidates so far.
  double tuning_seconds() const;

 private:
  Program compile(Graph graph, bool loads_quickly);

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace netlap
