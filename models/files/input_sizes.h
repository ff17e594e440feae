#pragma once

#include <set>

#include "models/files/inputs.h"

namespace netlap {

/// Throws an InputError that says what is wrong and lists the network's inputs.
[[noreturn]] void refuse_input(const Network& network, const std::string& problem);

/// One of the network's inputs, optional ones included; null if there is none of that name.
const Signature* find_input(const Network& network, const std::string& name);

/// Gives a notice for each axis name that has two sizes among these inputs. Exporters often use
/// one name, such as "sequence", for lengths that have nothing to do with each other.
void note_reused_axis_names(const Network& network, const NamedTensors& inputs);

/// Settles the dynamic axes of a network's inputs, from what the user states and from the values
/// seen so far. An axis whose size is not given takes that of the first of its name. Every mismatch
/// with what the model or the user states goes to `refuse_input`.
class InputSizes {
 public:
  InputSizes(const Network& network, const InputSources& sources);

  /// The input with the sizes that are settled by now.
  Signature narrowed(Signature input) const;
  /// Checks a value's shape, and learns sizes from it. `source` names it in messages.
  void observe(const Signature& input, const Shape& shape, const std::string& source);
  /// For an input that has no value. Only the first axis has a default, and a name such as
  /// "past + length" is worked out. Throws UnknownSize, which lists all the options that are
  /// missing.
  Shape shape_of(const Signature& input) const;

 private:
  void check_batch(int64_t batch) const;
  Signature narrowed(Signature input, const std::map<std::string, int64_t>& sizes) const;
  int64_t batch() const { return seen_batch_.value_or(1); }
  std::optional<int64_t> size_named(const std::string& name) const;
  std::optional<int64_t> size_of(const Dimension& axis, bool is_first) const;
  std::vector<std::string> missing_options(const Signature& input) const;
  [[noreturn]] void ask_for_sizes(const Signature& input) const;

  const Network& network_;
  const InputSources& sources_;
  std::map<std::string, int64_t> stated_;  ///< by --dim and --batch
  std::map<std::string, int64_t> named_;   ///< those, and what was seen since
  std::optional<int64_t> seen_batch_;
  std::set<std::string> observed_;  ///< the inputs that have a value
};

}  // namespace netlap
