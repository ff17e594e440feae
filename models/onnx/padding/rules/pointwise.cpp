// Operators that compute each element by itself, so that padding stays in the padding.
#include "models/onnx/padding/masks.h"
#include "models/onnx/shapes.h"

namespace netlap::onnx {
namespace {

Items with_shape(Padder& p, Items results, const Sizes& shape) {
  for (Item& result : results) result = p.padded(result.tensor, shape);
  return results;
}

Items broadcasting(Padder& p, const Site& op) {
  if (op.find("axis")) Padder::refuse(op.items());  // the broadcasting of opsets before 7
  std::vector<Padded> operands(op.items().size());
  std::vector<Padded*> given;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (op.has(i)) given.push_back(&(operands[i] = operand(p, op, i)));
  }
  const Sizes shape = broadcast_together(p, given);
  // An integer divisor of zero is a fault, in the padding too.
  if ((op.name() == "Div" || op.name() == "Mod") && !is_float(p.builder().dtype(op[1]))) {
    operands[1].value = masked(p, operands[1], all_axes(operands[1].rank()), 1);
  }
  Values inputs;
  for (const Padded& x : operands) inputs.push_back(x.value);
  return with_shape(p, import_as_usual(op, inputs), shape);
}

/// The other inputs are the same for every element.
Items unary(Padder& p, const Site& op) {
  const Padded x = operand(p, op, 0);
  return with_shape(p, import_as_usual(op, {x.value}), x.shape);
}

Items identity(Padder& /*p*/, const Site& op) { return input_of(op, 0); }

Items cast_like(Padder& p, const Site& op) {
  const Padded x = operand(p, op, 0);
  return with_shape(p, import_as_usual(op, {x.value, op[1]}), x.shape);
}

Items dropout(Padder& p, const Site& op) {
  const bool draws =
      op.opset() < 7 ? !op.flag("is_test", true) : op.has(2) && p.known(op, 2) != Sizes{0};
  if (draws) Padder::refuse(op.items());
  return unary(p, op);
}

/// A draw depends on the position and on the sizes of the axes between the first and the last.
Items random(Padder& p, const Site& op) {
  const Sizes shape = p.shape(input_of(op, 0));
  for (size_t axis = 1; axis + 1 < shape.size(); ++axis) Padder::fixed(shape[axis]);
  return unary(p, op);
}

Items quantization(Padder& p, const Site& op) {
  const Padded x = operand(p, op, 0);
  if (op.integer("block_size", 0) != 0) Padder::refuse(op.items());
  if (p.builder().type(op[1]).count() > 1) Padder::fixed(x.shape[op.axis(x.value, 1)]);
  return unary(p, op);
}

Items batch_normalization(Padder& p, const Site& op) {
  const Padded x = operand(p, op, 0);
  if (op.opset() < 9 || x.rank() < 2 || op.output_count() > 1 || op.flag("training_mode")) {
    Padder::refuse(op.items());
  }
  Padder::fixed(x.shape[1]);
  return p.padded(import_as_usual(op, {x.value})[0].tensor, x.shape);
}

Items trilu(Padder& p, const Site& op) {
  const Padded x = operand(p, op, 0);
  const Value diagonal = op.has(1) ? operand(p, op, 1).value : Value();
  if (op.has(1)) Padder::fixed(product(p.shape(op.items()[1])));
  return with_shape(p, import_as_usual(op, {x.value, diagonal}), x.shape);
}

}  // namespace

Rules pointwise_rules() {
  Rules rules = {{"BatchNormalization", batch_normalization},
                 {"Bernoulli", random},
                 {"CastLike", cast_like},
                 {"DequantizeLinear", quantization},
                 {"Dropout", dropout},
                 {"Identity", identity},
                 {"QuantizeLinear", quantization},
                 {"RandomNormalLike", random},
                 {"RandomUniformLike", random},
                 {"Trilu", trilu}};
  for (const char* name : {"Abs",       "Acos",  "Acosh",      "Asin",      "Asinh",
                           "Atan",      "Atanh", "BitwiseNot", "Cast",      "Ceil",
                           "Celu",      "Cos",   "Cosh",       "Elu",       "Erf",
                           "Exp",       "Expm1", "Floor",      "Gelu",      "HardSigmoid",
                           "HardSwish", "IsInf", "IsNaN",      "LeakyRelu", "Log",
                           "Log1p",     "Mish",  "Neg",        "Not",       "Reciprocal",
                           "Relu",      "Round", "Selu",       "Shrink",    "Sigmoid",
                           "Sign",      "Sin",   "Sinh",       "Softplus",  "Softsign",
                           "Sqrt",      "Swish", "Tan",        "Tanh",      "ThresholdedRelu"}) {
    rules.emplace_back(name, unary);
  }
  for (const char* name : {"Add",
                           "And",
                           "BitShift",
                           "BitwiseAnd",
                           "BitwiseOr",
                           "BitwiseXor",
                           "Clip",
                           "Div",
                           "Equal",
                           "Greater",
                           "GreaterOrEqual",
                           "Less",
                           "LessOrEqual",
                           "Max",
                           "Mean",
                           "Min",
                           "Mod",
                           "Mul",
                           "Or",
                           "Pow",
                           "Sub",
                           "Sum",
                           "Where",
                           "Xor"}) {
    rules.emplace_back(name, broadcasting);
  }
  // Before opset 7 its slope lies along the channels.
  rules.emplace_back("PRelu", [](Padder& p, const Site& op) {
    if (op.opset() < 7) Padder::refuse(op.items());
    return broadcasting(p, op);
  });
  return rules;
}

}  // namespace netlap::onnx
