#include "ops/cuda/kernels/portable/recurrent_stage.h"

#include <array>

#include "ops/cuda/codegen/code.h"

namespace netlap::cuda {

Stage recurrent_stage(const Call& call, const RecurrentProblem& p, const std::string& statement) {
  constexpr std::array kKinds = {"Tanh", "Relu", "Gru", "Lstm"};
  Code code;
  code.line("using namespace netlap::recurrent;");
  code.line("constexpr Layer kLayer{{netlap::cell::{}, {}, {}, {}, {}, {}, {}, {}, {}, {}}};",
            kKinds.at(static_cast<size_t>(p.op.cell)), p.steps, p.batch, p.hidden,
            p.op.directions(), p.op.gates(), p.op.tape_rows(),
            p.op.with_lengths ? std::ssize(call.inputs) - 1 : -1,
            p.op.direction == Recurrent::Direction::Reverse, p.op.with_tape);
  code.line("const Operands operands{{{{{}}}, {{{}}}, fault}};",
            join(numbered("in", std::ssize(call.inputs)), ", "),
            join(numbered("out", std::ssize(call.outputs)), ", "));
  code.line("{};", statement);
  return {.name = p.backward ? "recurrent_gradient" : "recurrent",
          .body = code.text(),
          .includes = {"recurrent_cell.h", "recurrent_operands.cuh"}};
}

}  // namespace netlap::cuda
