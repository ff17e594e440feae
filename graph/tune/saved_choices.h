#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "runtime/execute/origin.h"

namespace netlap {

/// The winners that a user saved from an earlier run, perhaps with an earlier version of netlap.
/// A later version may offer more candidates and make more choices, and must still follow them.
class SavedChoices {
 public:
  /// Takes winners by `Choice::key`.
  explicit SavedChoices(const std::map<std::string, std::string>& winners);

  bool empty() const { return winners_.empty(); }
  /// The winner for this work, if there is one. Remembers the question for `expect_fit`.
  std::optional<std::string> find(const std::string& key, const Origin& origin);

  void forget_questions();
  /// Throws an InputError if all the work asked for was missing, since the choices were then saved
  /// for something else. Gives a notice if some was.
  void expect_fit() const;

 private:
  std::map<std::string, std::string> winners_;
  std::set<std::string> found_;
  std::set<std::string> missing_;
  std::string first_missing_;
};

}  // namespace netlap
