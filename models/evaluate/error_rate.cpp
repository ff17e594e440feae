#include "models/evaluate/error_rate.h"

#include <algorithm>
#include <cmath>

#include "runtime/base/edit_distance.h"

namespace netlap {
namespace {

using Pieces = std::vector<std::string_view>;

template <class Item>
void add(ErrorRate& sum, const std::vector<Item>& reference, const std::vector<Item>& heard) {
  sum.errors += edit_distance(reference, heard);
  sum.length += std::ssize(reference);
}

Pieces words_in(std::string_view text) {
  Pieces words;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(' ', start), text.size());
    if (end > start) words.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return words;
}

Pieces characters_in(std::string_view text) {
  const auto continues = [](char byte) {
    return (static_cast<unsigned char>(byte) & 0xc0) == 0x80;
  };
  Pieces characters;
  for (std::string_view word : words_in(text)) {
    if (!characters.empty()) characters.emplace_back(" ");
    while (!word.empty()) {
      const size_t size = std::find_if_not(word.begin() + 1, word.end(), continues) - word.begin();
      characters.push_back(word.substr(0, size));
      word.remove_prefix(size);
    }
  }
  return characters;
}

}  // namespace

double ErrorRate::rate() const {
  return length > 0 ? static_cast<double>(errors) / static_cast<double>(length) : NAN;
}

void ErrorRate::add_tokens(const std::vector<int64_t>& reference,
                           const std::vector<int64_t>& heard) {
  add(*this, reference, heard);
}

void ErrorRate::add_words(std::string_view reference, std::string_view heard) {
  add(*this, words_in(reference), words_in(heard));
}

void ErrorRate::add_characters(std::string_view reference, std::string_view heard) {
  add(*this, characters_in(reference), characters_in(heard));
}

}  // namespace netlap
