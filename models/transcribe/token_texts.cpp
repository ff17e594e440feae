#include "models/transcribe/token_texts.h"

#include <map>

#include "models/files/file_kind.h"
#include "models/files/json.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

/// The vocabulary spells each byte as one printable character: the byte's own in Latin-1 if that
/// is printable, and otherwise the next free one from U+0100 on. The keys are UTF-8.
std::map<std::string, char, std::less<>> bytes_by_character() {
  std::map<std::string, char, std::less<>> bytes;
  int next_free = 0x100;
  for (int byte = 0; byte < 0x100; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    const int code = printable ? byte : next_free++;
    const std::string two = {static_cast<char>(0xc0 | code >> 6),
                             static_cast<char>(0x80 | (code & 0x3f))};
    bytes[code < 0x80 ? std::string(1, static_cast<char>(code)) : two] = static_cast<char>(byte);
  }
  return bytes;
}

}  // namespace

TokenTexts::TokenTexts(const ModelFolder& folder) {
  const auto plain = folder.find("vocab.json");
  name_ =
      plain ? *plain : folder.need("tokenizer.json", "the text of each token, as vocab.json would");
  const Json json = Json::load(name_);
  reading(name_, [&] {
    for (auto& [spelling, token] : (plain ? json : json["model"]["vocab"]).members()) {
      spellings_[token.integer()] = std::move(spelling);
    }
  });
}

std::string TokenTexts::decode(std::span<const int64_t> tokens) const {
  static const auto byte_of = bytes_by_character();
  std::string bytes;
  for (const int64_t token : tokens) {
    const auto spelling = spellings_.find(token);
    if (spelling == spellings_.end()) fail("{} lacks token {}; is it this model's?", name_, token);
    for (std::string_view rest = spelling->second; !rest.empty();) {
      const auto found = byte_of.find(rest.substr(0, (rest[0] & 0x80) == 0 ? 1 : 2));
      if (found == byte_of.end()) fail("token {} of {} is not byte-level BPE", token, name_);
      bytes += found->second;
      rest.remove_prefix(found->first.size());
    }
  }
  // The JSON library replaces what is not UTF-8 as it writes.
  return Json::parse(Json(bytes).dump(false), name_).text();
}

}  // namespace netlap
