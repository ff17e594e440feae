#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/tensor/tensor.h"

namespace netlap {

/// The classes of a CTC model. "|" stands for the space between words.
class Vocabulary {
 public:
  /// Reads transformers' vocab.json, {"token": class, ...}, or a JSON list of tokens.
  static Vocabulary load(const std::filesystem::path& path);

  /// One more than the highest class.
  int64_t size() const { return tokens_.rbegin()->first + 1; }
  /// The class of "<pad>", "[PAD]", "<blank>" or "<blk>", or else 0.
  int64_t blank() const { return blank_; }

  /// The longest token first at each place. ASCII letters change case if only that finds them.
  /// Throws an InputError that shows the text if a character has no token.
  std::vector<int64_t> encode(std::string_view text) const;

  /// Greedy decoding of scores [frames, classes] or [batch, frames, classes]: the best class of
  /// each frame, without repeats and blanks.
  std::vector<std::string> transcribe(const Tensor& scores) const;

  /// A word, and the first and the last frame in which one of its tokens is the best class.
  struct Word {
    std::string text;
    size_t first = 0;
    size_t last = 0;
  };

  /// From the best class of each frame.
  std::string decode(const std::vector<int64_t>& best) const;
  std::vector<Word> words(const std::vector<int64_t>& best) const;

 private:
  Vocabulary() = default;

  void add(const std::string& token, int64_t id);
  void encode_word(std::string_view word, std::vector<int64_t>& ids) const;
  std::string text_of(int64_t id) const;

  std::map<int64_t, std::string> tokens_;
  std::map<std::string, int64_t, std::less<>> ids_;
  size_t longest_token_ = 0;
  int64_t blank_ = 0;
};

}  // namespace netlap
