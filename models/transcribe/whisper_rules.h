#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace netlap {

/// The text tokens between two timestamps, which count frames from the start of the window.
struct Phrase {
  int64_t start = 0;
  int64_t end = 0;
  std::vector<int64_t> tokens;
};

/// Whisper's special tokens, and the rules by which it chooses tokens and reads them (Radford et
/// al. 2022, sections 2.3 and 4.5).
struct WhisperRules {
  /// From a generation_config.json.
  static WhisperRules load(const std::filesystem::path& path);

  int64_t start = 0;
  int64_t end = 0;            ///< all tokens before it are text
  int64_t no_timestamps = 0;  ///< all tokens after it are timestamps
  /// By a code such as "en". Empty for an English-only model, which has no task either.
  std::map<std::string, int64_t> languages;
  std::map<std::string, int64_t> tasks;
  std::vector<int64_t> suppressed;
  std::vector<int64_t> suppressed_first;

  /// Throws an InputError unless the model scores every token that the rules name.
  void expect_vocabulary(int64_t size) const;

  /// From the scores that follow `start`.
  std::string likeliest_language(std::span<const float> scores) const;

  /// Whether the same scores say that the window probably holds no speech.
  bool doubts_speech(std::span<const float> scores) const;
  /// Whether tokens with this mean log-probability overrule that doubt.
  static bool is_confident(double log_probability) { return log_probability > -1; }

  /// The best token that may follow `said`, the tokens since the prompt. The scores of those that
  /// may not become -inf.
  int64_t choose(std::span<float> scores, std::span<const int64_t> said, bool timestamps) const;

  /// Splits what was said about a window with so many frames, and returns the frame at which the
  /// next window starts. A phrase that the window's end cut off is left to that one.
  int64_t read_phrases(std::span<const int64_t> said, int64_t frames,
                       std::vector<Phrase>& phrases) const;
};

}  // namespace netlap
