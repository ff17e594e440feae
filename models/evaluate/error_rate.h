#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace netlap {

/// Edit distances, summed over a corpus.
struct ErrorRate {
  int64_t errors = 0;  ///< the fewest substitutions, deletions and insertions
  int64_t length = 0;  ///< of the references

  /// NaN if the references are empty.
  double rate() const;

  void add_tokens(const std::vector<int64_t>& reference, const std::vector<int64_t>& heard);
  /// Words are separated by spaces.
  void add_words(std::string_view reference, std::string_view heard);
  /// Counts UTF-8 code points, and one space between words.
  void add_characters(std::string_view reference, std::string_view heard);
};

}  // namespace netlap
