#include "graph/ir/constants.h"

#include "runtime/base/text.h"
#include "runtime/tensor/constant_memo.h"

namespace netlap {
namespace {

/// The result of `compute`, which does `what` to the operands.
std::vector<Tensor> remembered(std::string what, std::span<const cpu::Strided> operands,
                               const std::function<std::vector<Tensor>()>& compute) {
  std::vector<Tensor> sources;
  for (const cpu::Strided& operand : operands) sources.push_back(operand.storage);
  if (!ConstantMemo::applies_to(sources)) return compute();
  for (const auto& [storage, view] : operands) {
    what += fmt::format(" {}{}+{}", to_string(view.shape), to_string(view.strides), view.offset);
  }
  return ConstantMemo::tensors(sources, what, compute);
}

}  // namespace

Tensor laid_out(const cpu::Strided& constant) {
  return remembered("", {&constant, 1}, [&] { return std::vector{cpu::materialize(constant)}; })[0];
}

std::vector<Tensor> evaluated(const Op& op, std::span<const cpu::Strided> operands) {
  return remembered(to_string(op), operands,
                    [&] { return cpu::evaluate(op, operands).value_or(std::vector<Tensor>()); });
}

}  // namespace netlap
