#pragma once

#include "models/files/inputs.h"

namespace netlap {

/// Throws an InputError that says what is wrong and lists the network's inputs.
[[noreturn]] void refuse_input(const Network& network, const std::string& problem);

/// One of the network's inputs, optional ones included; null if there is none of that name.
const Signature* find_input(const Network& network, const std::string& name);

/// Settles the dynamic axes of a network's inputs, from what the user states and from the values
/// seen so far. Axes of one name get one size. Every mismatch goes to `refuse_input`.
class InputSizes {
 public:
  InputSizes(const Network& network, const InputSources& sources);

  /// The input with the sizes that are settled by now.
  Signature narrowed(Signature input) const;
  /// Checks a value's shape, and learns sizes from it. `source` names it in messages.
  void observe(const Signature& input, const Shape& shape, const std::string& source);
  /// For an input that has no value. Only the first axis has a default.
  Shape shape_of(const Signature& input) const;

 private:
  void check_batch(int64_t batch) const;

  const Network& network_;
  const InputSources& sources_;
  std::map<std::string, int64_t> named_;
  std::optional<int64_t> seen_batch_;
};

}  // namespace netlap
