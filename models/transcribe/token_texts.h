#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>

#include "models/files/model_folder.h"

namespace netlap {

/// The decoding half of a byte-level BPE tokenizer, as GPT-2 and Whisper have.
class TokenTexts {
 public:
  /// From vocab.json, or else tokenizer.json.
  explicit TokenTexts(const ModelFolder& folder);

  /// UTF-8. A character may be spread over several tokens, and bytes that form none become U+FFFD.
  /// Throws an InputError if the vocabulary lacks a token.
  std::string decode(std::span<const int64_t> tokens) const;

 private:
  std::string name_;
  std::unordered_map<int64_t, std::string> spellings_;
};

}  // namespace netlap
