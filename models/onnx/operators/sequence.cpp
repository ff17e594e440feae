// Sequences and optionals are lists in the importer's hands, and leave nothing in the graph.
#include <algorithm>

#include "models/onnx/operators.h"

namespace netlap::onnx {
namespace {

Item sequence_of(Values values) { return {.sequence = std::move(values)}; }

/// Counts a negative position from the end. One that is left out is `last`.
int64_t position_in(const Site& op, size_t input, int64_t last) {
  const int64_t size = std::ssize(op.sequence(0));
  const int64_t position = op.has(input) ? op.known_integer(input) : last;
  if (position < -size || position > last) {
    fail("position {} is outside a sequence of {}", position, size);
  }
  return position < 0 ? position + size : position;
}

Items empty(Builder& /*b*/, const Site& /*op*/) { return sequence_of({}); }

Items construct(Builder& /*b*/, const Site& op) { return sequence_of(op.tensors()); }

Items length(Builder& b, const Site& op) {
  return b.scalar(static_cast<double>(op.sequence(0).size()), DType::I64);
}

Items at(Builder& /*b*/, const Site& op) {
  return op.sequence(0)[position_in(op, 1, std::ssize(op.sequence(0)) - 1)];
}

Items insert(Builder& /*b*/, const Site& op) {
  Values values = op.sequence(0);
  values.insert(values.begin() + position_in(op, 2, std::ssize(values)), op[1]);
  return sequence_of(std::move(values));
}

Items erase(Builder& /*b*/, const Site& op) {
  Values values = op.sequence(0);
  values.erase(values.begin() + position_in(op, 1, std::ssize(values) - 1));
  return sequence_of(std::move(values));
}

Items concat(Builder& b, const Site& op) {
  const Values& parts = op.sequence(0);
  if (parts.empty()) fail("the sequence is empty");
  if (op.flag("new_axis"))
    return stack(b, parts, to_axis(op.integer("axis"), b.rank(parts[0]) + 1));
  return b.concat(parts, to_axis(op.integer("axis"), b.rank(parts[0])));
}

Items split(Builder& b, const Site& op) {
  const int64_t axis = op.axis(op[0], 0);
  if (op.has(1) && b.rank(op[1]) > 0)
    return sequence_of(split_into(b, op[0], axis, op.known_integers(1)));
  const int64_t whole = b.shape(op[0])[axis];
  const int64_t each = op.has(1) ? bounded(op.known_integer(1), 1, INT32_MAX, "split") : 1;
  Shape sizes(bounded(whole / each, 0, kMostTrips, "the number of parts"), each);
  if (whole % each != 0) sizes.push_back(whole % each);
  Values parts = split_into(b, op[0], axis, sizes);
  if (!op.has(1) && !op.flag("keepdims", true)) {
    for (Value& one : parts) one = b.squeeze(one, {axis});
  }
  return sequence_of(std::move(parts));
}

Items optional(Builder& /*b*/, const Site& op) { return op.has(0) ? op.items()[0] : Item{}; }

Items has_element(Builder& b, const Site& op) { return b.scalar(op.has(0), DType::Bool); }

Items get_element(Builder& /*b*/, const Site& op) {
  if (!op.has(0)) fail("the optional is empty");
  return op.items()[0];
}

}  // namespace

Operators sequence_operators() {
  return {
      {"ConcatFromSequence", concat, 11},
      {"Optional", optional, 15},
      {"OptionalGetElement", get_element, 15},
      {"OptionalHasElement", has_element, 15, Operator::Planned},
      {"SequenceAt", at, 11},
      {"SequenceConstruct", construct, 11},
      {"SequenceEmpty", empty, 11, Operator::Planned},
      {"SequenceErase", erase, 11},
      {"SequenceInsert", insert, 11},
      {"SequenceLength", length, 11, Operator::Planned},
      {"SplitToSequence", split, 11},
  };
}

}  // namespace netlap::onnx
