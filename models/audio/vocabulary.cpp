#include "models/audio/vocabulary.h"

#include <algorithm>
#include <sstream>

#include "models/files/json.h"
#include "models/files/text_file.h"
#include "runtime/base/file.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

constexpr int64_t kMostClasses = 1 << 24;

std::string with_case(std::string_view text, bool upper) {
  std::string changed(text);
  for (char& c : changed) {
    if (c >= (upper ? 'a' : 'A') && c <= (upper ? 'z' : 'Z')) c ^= 'a' ^ 'A';
  }
  return changed;
}

/// All the bytes of the UTF-8 character that `text` begins with.
std::string_view first_character(std::string_view text) {
  size_t size = 1;
  while (size < text.size() && (text[size] & 0xc0) == 0x80) ++size;
  return text.substr(0, size);
}

}  // namespace

Vocabulary Vocabulary::load(const std::filesystem::path& path) {
  const std::string content = read_file(path);
  const std::string_view text = utf8_text(content, path.string());
  Vocabulary vocabulary;
  try {
    const Json json = Json::parse(text, "it");
    if (json.is_array()) {
      for (const Json& token : json.items())
        vocabulary.add(token.text(), std::ssize(vocabulary.tokens_));
    } else {
      for (const auto& [token, id] : json.members()) vocabulary.add(token, id.integer());
    }
    if (vocabulary.tokens_.empty()) fail("it has no tokens");
  } catch (const InputError& error) {
    fail(R"({} is not a vocabulary such as {{"<pad>": 0, "|": 1, "A": 2}}: {})", path.string(),
         error.what());
  }
  for (const char* name : {"[PAD]", "<pad>", "<blk>", "<blank>"}) {
    const auto found = vocabulary.ids_.find(name);
    if (found != vocabulary.ids_.end()) vocabulary.blank_ = found->second;
  }
  return vocabulary;
}

void Vocabulary::add(const std::string& token, int64_t id) {
  if (id < 0 || id >= kMostClasses) fail("\"{}\" has class {}, which is out of range", token, id);
  if (const auto [entry, added] = tokens_.emplace(id, token); !added) {
    fail("\"{}\" and \"{}\" both have class {}", entry->second, token, id);
  }
  ids_.emplace(token, id);
  longest_token_ = std::max(longest_token_, token.size());
}

std::vector<int64_t> Vocabulary::encode(std::string_view text) const {
  const auto space = ids_.contains("|") ? ids_.find("|") : ids_.find(" ");
  std::vector<int64_t> ids;
  // Spreadsheets and French typography put no-break spaces between words.
  constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
  std::string spaced(text);
  for (size_t at = 0; !ids_.contains(kNoBreakSpace) &&
                      (at = spaced.find(kNoBreakSpace, at)) != std::string::npos;) {
    spaced.replace(at, kNoBreakSpace.size(), " ");
  }
  std::istringstream words(spaced);
  for (std::string word; words >> word;) {
    if (!ids.empty() && space != ids_.end()) ids.push_back(space->second);
    encode_word(word, ids);
  }
  return ids;
}

void Vocabulary::encode_word(std::string_view word, std::vector<int64_t>& ids) const {
  const auto take = [&](std::string_view token) {
    for (const std::string& form :
         {std::string(token), with_case(token, true), with_case(token, false)}) {
      const auto found = ids_.find(form);
      if (found == ids_.end() || found->second == blank_) continue;
      ids.push_back(found->second);
      return true;
    }
    return false;
  };
  for (std::string_view rest = word; !rest.empty();) {
    size_t size = std::min(longest_token_, rest.size());
    while (size > 0 && !take(rest.substr(0, size))) --size;
    if (size == 0) {
      fail("the vocabulary has no token for \"{}\" in \"{}\"", first_character(rest), word);
    }
    rest.remove_prefix(size);
  }
}

std::vector<std::string> Vocabulary::transcribe(const Tensor& scores) const {
  if (!is_float(scores.dtype()) || scores.rank() < 2 || scores.rank() > 3) {
    fail("a transcript needs scores [batch, frames, classes], but the output is {}",
         to_string(scores.type()));
  }
  const int64_t classes = scores.shape().back();
  if (classes < size()) {
    fail("the vocabulary has {} classes, but the output is {}", size(), to_string(scores.type()));
  }
  const std::vector<float> values = scores.to_vector<float>();
  std::vector<std::string> texts(scores.rank() == 3 ? scores.shape()[0] : 1);
  auto frame = values.begin();
  for (std::string& text : texts) {
    std::vector<int64_t> best(scores.shape()[scores.rank() - 2]);
    for (int64_t& id : best) {
      id = std::max_element(frame, frame + classes) - frame;
      frame += classes;
    }
    text = decode(best);
  }
  return texts;
}

std::string Vocabulary::text_of(int64_t id) const {
  const auto found = tokens_.find(id);
  if (found == tokens_.end()) return "<unk>";
  return found->second == "|" ? " " : found->second;
}

std::vector<Vocabulary::Word> Vocabulary::words(const std::vector<int64_t>& best) const {
  std::vector<Word> words;
  bool in_word = false;
  for (size_t frame = 0; frame < best.size(); ++frame) {
    if (best[frame] == blank_) continue;
    const std::string text = text_of(best[frame]);
    const bool was_in_word = std::exchange(in_word, text != " " && !text.empty());
    if (!in_word) continue;
    if (!was_in_word) words.push_back({.first = frame});
    if (frame == 0 || best[frame] != best[frame - 1]) words.back().text += text;
    words.back().last = frame;
  }
  return words;
}

std::string Vocabulary::decode(const std::vector<int64_t>& best) const {
  std::string text;
  int64_t previous = blank_;
  for (const int64_t id : best) {
    if (std::exchange(previous, id) == id || id == blank_) continue;
    text += text_of(id);
  }
  text.erase(text.find_last_not_of(' ') + 1);
  return text.erase(0, text.find_first_not_of(' '));
}

}  // namespace netlap
