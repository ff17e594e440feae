#pragma once

#include <memory>
#include <string>
#include <vector>

namespace netlap {

/// A regular expression from the user, in ECMAScript's syntax.
class Pattern {
 public:
  /// Throws an InputError if it is malformed.
  explicit Pattern(std::string text);

  /// The text of a pattern that is found in just these names.
  static std::string exactly(const std::vector<std::string>& names);

  const std::string& text() const { return text_; }
  /// Looks at the first 1,024 bytes of a name, since the matcher recurses once a character.
  bool found_in(const std::string& name) const;

 private:
  struct Compiled;
  std::string text_;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace netlap
