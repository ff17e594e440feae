#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/execute/choice.h"
#include "runtime/execute/device.h"
#include "runtime/execute/origin.h"
#include "runtime/tensor/view.h"

namespace netlap {

struct Buffer {
  enum class Kind : uint8_t {
    Temporary,  ///< in the arena while its users run
    Input,      ///< in the arena, never overwritten by the step
    Output,     ///< in the arena, from its first writer on
    Constant,   ///< resident, shared by content
    Variable,   ///< resident, shared by name, and lasts from step to step
  };

  Kind kind = Kind::Temporary;
  int64_t bytes = 0;
  Tensor data;         ///< a constant's content or a variable's initial value
  std::string name;    ///< a variable's; if it has none, `data` is its memory on the device
  int64_t offset = 0;  ///< in the arena; set by `plan_memory`

  bool in_arena() const { return kind != Kind::Constant && kind != Kind::Variable; }
};

/// A tensor in one of a program's buffers.
struct Operand {
  int buffer = 0;
  View view;

  bool operator==(const Operand&) const = default;
};

/// An input or output of a program.
struct Port {
  std::string name;
  Operand operand;
};

/// What a profile says about a launch, apart from its time.
struct LaunchInfo {
  std::string op;      ///< "Conv", "Pointwise", "Reduce", "Copy", ...
  std::string detail;  ///< the attributes, or the functions of a generated kernel
  Origin origin;
  std::string note;  ///< why a copy, a fallback to the CPU or a rewrite is there
  std::string engine;
  bool tensor_cores = false;
  bool deterministic = true;
  bool on_host = false;  ///< part of a GPU program, but run on the CPU
  Math math = Math::Fp32;
  double flops = 0;  ///< useful work: two a multiply-add, without padding
  int64_t bytes = 0;
  Choice engine_choice;
  Choice region_choice;  ///< has no key if the launch is not part of a tuned region
  /// Those of the launches that were chained into this one, and decisions not to chain it.
  std::vector<Choice> absorbed_choices;
};

struct Launch {
  std::shared_ptr<Kernel> kernel;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  int workspace = -1;      ///< a buffer, or none
  std::vector<int> after;  ///< earlier launches that must have ended; set by `plan_memory`
  LaunchInfo info;
  bool has_side_effects = false;  ///< all such launches run in the order in which they are listed
};

/// One step as a dependency graph of launches, listed in a valid order. Owns no device memory.
struct Program {
  std::vector<Buffer> buffers;
  std::vector<Launch> launches;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  int64_t arena_bytes = 0;

  /// Adds a launch, and a buffer for its workspace.
  void add(Launch launch);

  /// Constants and variables.
  int64_t resident_bytes() const;
  int64_t peak_bytes() const { return arena_bytes + resident_bytes(); }
};

}  // namespace netlap
