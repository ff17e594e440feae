#include "models/transcribe/whisper_rules.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "models/files/file_kind.h"
#include "models/files/json.h"
#include "models/files/text_file.h"
#include "models/generate/greedy.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr float kNever = -std::numeric_limits<float>::infinity();
constexpr int64_t kFramesPerTimestamp = 2;
/// One second. Older exports state "max_initial_timestamp_index": 1 for it, so that is not read.
constexpr int64_t kLatestFirstTimestamp = 50;

std::vector<int64_t> token_list(const Json& config, const char* key) {
  const Json list = config.get(key, {});
  return list.is_null() ? std::vector<int64_t>() : list.integers();
}

/// Whether the scores together are likelier than one of `rival`.
bool outweigh(std::span<const float> scores, float rival) {
  double total = 0;
  for (const float score : scores) total += std::exp(score - rival);
  return total > 1;
}

/// Timestamps come in pairs, but for the first and the last. They never decrease, and a phrase ends
/// later than it starts.
void forbid_by_timestamps(std::span<float> scores, std::span<const int64_t> said, int64_t end_token,
                          int64_t no_timestamps) {
  const auto forbid = [&](int64_t first, int64_t end) {
    std::fill(scores.begin() + first, scores.begin() + end, kNever);
  };
  const int64_t zero = no_timestamps + 1;
  if (said.empty()) {
    forbid(0, zero);
    forbid(zero + kLatestFirstTimestamp + 1, std::ssize(scores));
    return;
  }
  const auto is_time = [&](int64_t token) { return token >= zero; };
  const bool opened = is_time(said.back()) && (said.size() == 1 || is_time(said.end()[-2]));
  const bool closed = is_time(said.back()) && !opened;
  const auto latest = std::find_if(said.rbegin(), said.rend(), is_time);
  const int64_t earliest = latest == said.rend() ? zero : *latest + (closed ? 0 : 1);
  forbid(no_timestamps, opened ? std::ssize(scores) : earliest);
  if (closed) forbid(0, end_token);
  if (outweigh(scores.subspan(zero), scores[best_token(scores.first(zero))])) forbid(0, zero);
}

}  // namespace

WhisperRules WhisperRules::load(const std::filesystem::path& path) {
  const Json config = Json::load(path);
  return reading(path.string() + " as Whisper's", [&] {
    const Json end = config["eos_token_id"];
    WhisperRules rules{
        .start = config["decoder_start_token_id"].integer(),
        .end = end.is_array() && !end.items().empty() ? end.items()[0].integer() : end.integer(),
        .no_timestamps = config["no_timestamps_token_id"].integer(),
        .suppressed = token_list(config, "suppress_tokens"),
        .suppressed_first = token_list(config, "begin_suppress_tokens")};
    if (!config.get("is_multilingual", config.find("lang_to_id").has_value()).boolean())
      return rules;
    for (const auto& [name, token] : config["lang_to_id"].members()) {
      rules.languages[std::string(trimmed(name, "<|>"))] = token.integer();
    }
    for (const char* task : {"transcribe", "translate"}) {
      rules.tasks[task] = config["task_to_id"][task].integer();
    }
    return rules;
  });
}

void WhisperRules::expect_vocabulary(int64_t size) const {
  std::vector<int64_t> named = {start, end, no_timestamps - 1,
                                no_timestamps + kLatestFirstTimestamp + 1};
  named.insert(named.end(), suppressed.begin(), suppressed.end());
  named.insert(named.end(), suppressed_first.begin(), suppressed_first.end());
  for (const auto& [code, token] : languages) named.push_back(token);
  for (const int64_t token : named) {
    if (token >= 0 && token < size) continue;
    fail("generation_config.json needs token {}, but the decoder has {} tokens", token, size);
  }
}

std::string WhisperRules::likeliest_language(std::span<const float> scores) const {
  const auto score = [&](const auto& language) { return scores[language.second]; };
  return std::ranges::max_element(languages, {}, score)->first;
}

bool WhisperRules::doubts_speech(std::span<const float> scores) const {
  const int64_t no_speech = no_timestamps - 1;
  return log_probability(scores, no_speech) > std::log(0.6);
}

int64_t WhisperRules::choose(std::span<float> scores, std::span<const int64_t> said,
                             bool timestamps) const {
  for (const int64_t token : suppressed) scores[token] = kNever;
  if (said.empty()) {
    for (const int64_t token : suppressed_first) scores[token] = kNever;
  }
  if (timestamps) forbid_by_timestamps(scores, said, end, no_timestamps);
  return best_token(scores);
}

int64_t WhisperRules::read_phrases(std::span<const int64_t> said, int64_t frames,
                                   std::vector<Phrase>& phrases) const {
  const auto is_time = [&](int64_t token) { return token > no_timestamps; };
  const auto frame_of = [&](int64_t time) {
    return (time - no_timestamps - 1) * kFramesPerTimestamp;
  };
  const auto add = [&](std::span<const int64_t> tokens) {
    Phrase& phrase = phrases.emplace_back(Phrase{.end = frames});
    for (const int64_t token : tokens) {
      if (token < end) phrase.tokens.push_back(token);
      if (is_time(token)) (phrase.tokens.empty() ? phrase.start : phrase.end) = frame_of(token);
    }
  };
  size_t first = 0;
  for (size_t i = 1; i < said.size(); ++i) {
    if (!is_time(said[i - 1]) || !is_time(said[i])) continue;
    add(said.subspan(first, i - first));
    first = i;
  }
  const bool nothing_follows = said.size() > first + 1 && is_time(said.back());
  if (first > 0 && !nothing_follows && frame_of(said[first - 1]) > 0)
    return frame_of(said[first - 1]);
  add(said.subspan(first));
  return frames;
}

}  // namespace netlap
