#include "tools/report/terminal_text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "runtime/base/shell_quote.h"
#include "runtime/base/text.h"

namespace netlap {
namespace {

struct Range {
  char32_t first;
  char32_t last;
};

constexpr std::array<Range, 7> kControls = {{{0, 0x1f},
                                             {0x7f, 0x9f},
                                             {0x61c, 0x61c},
                                             {0x200e, 0x200f},
                                             {0x2028, 0x202e},
                                             {0x2066, 0x2069},
                                             {0xfeff, 0xfeff}}};
constexpr std::array<Range, 4> kWidthless = {
    {{0x300, 0x36f}, {0x200b, 0x200d}, {0x20d0, 0x20ff}, {0xfe00, 0xfe0f}}};
constexpr std::array<Range, 8> kWide = {{{0x1100, 0x115f},
                                         {0x2e80, 0xa4cf},
                                         {0xac00, 0xd7a3},
                                         {0xf900, 0xfaff},
                                         {0xfe30, 0xfe6f},
                                         {0xff00, 0xff60},
                                         {0x1f300, 0x1faff},
                                         {0x20000, 0x3fffd}}};

bool is_in(std::span<const Range> ranges, char32_t code) {
  return std::ranges::any_of(ranges, [&](Range r) { return code >= r.first && code <= r.last; });
}

/// A code point, or one byte that is not UTF-8.
struct Character {
  std::string_view bytes;
  char32_t code = 0;
  bool valid = false;

  int width() const {
    if (is_in(kWidthless, code)) return 0;
    return is_in(kWide, code) ? 2 : 1;
  }
};

Character first_character(std::string_view text) {
  constexpr std::array<char32_t, 5> kLeastOfLength = {0, 0, 0x80, 0x800, 0x10000};
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t length = std::countl_one(lead);
  const Character single{text.substr(0, 1), lead, length == 0};
  if (length < 2 || length > 4 || length > text.size()) return single;
  char32_t code = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return single;
    code = code << 6 | (next & 0x3f);
  }
  const bool valid = code >= kLeastOfLength[length] && code <= 0x10ffff && code >> 11 != 0x1b;
  return valid ? Character{text.substr(0, length), code, true} : single;
}

std::vector<Character> characters_of(std::string_view text) {
  std::vector<Character> characters;
  while (!text.empty()) {
    text.remove_prefix(characters.emplace_back(first_character(text)).bytes.size());
  }
  return characters;
}

/// How many bytes of the characters, taken in order, fit in `width` columns.
template <class Iterator>
size_t bytes_that_fit(Iterator character, const Iterator& end, int width) {
  size_t bytes = 0;
  for (; character != end && (width -= character->width()) >= 0; ++character) {
    bytes += character->bytes.size();
  }
  return bytes;
}

/// The length of the first word. A shell's quotes hold one together only if it `may_be_quoted`.
size_t word_length(std::string_view text, bool may_be_quoted) {
  const size_t unquoted = std::min(text.find(' '), text.size());
  const bool has_escapes = text.starts_with("$'");
  if (!may_be_quoted || !(has_escapes || text.starts_with('\''))) return unquoted;
  bool inside = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == ' ' && !inside) return i;
    if (text[i] == '\'') inside = !inside;
    if (text[i] == '\\' && (has_escapes || !inside)) ++i;
  }
  return inside ? unquoted : text.size();
}

constexpr std::string_view kCommandStart = "`netlap";

/// Where in one of its words a command ends. A backtick within quotes belongs to the word.
size_t closing_backtick(std::string_view word) { return word.find('`', word.rfind('\'') + 1); }

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  for (const Character& character : characters_of(text)) {
    const auto code = static_cast<uint32_t>(character.code);
    if (character.valid && !is_in(kControls, code)) {
      result += character.bytes;
    } else {
      result += character.bytes.size() == 1 ? fmt::format("\\x{:02x}", code)
                                            : fmt::format("\\u{:04x}", code);
    }
  }
  return result;
}

int display_width(std::string_view text) {
  int width = 0;
  for (const Character& character : characters_of(text)) width += character.width();
  return width;
}

std::string shortened(std::string_view text, int width) {
  std::string whole = printable(text);
  if (display_width(whole) <= width) return whole;
  const std::vector<Character> all = characters_of(whole);
  const int room = std::max(width - 2, 0);
  const size_t head = bytes_that_fit(all.begin(), all.end(), room / 2);
  const size_t tail = bytes_that_fit(all.rbegin(), all.rend(), room - room / 2);
  return whole.substr(0, head) + ".." + whole.substr(whole.size() - tail);
}

std::vector<std::string> shortened_apart(const std::vector<std::string>& texts, int width) {
  std::vector<std::string> results;
  std::map<std::string, std::set<std::string>> sources;
  for (const std::string& text : texts) {
    results.push_back(shortened(text, width));
    sources[results.back()].insert(printable(text));
  }
  for (size_t i = 0; i < texts.size(); ++i) {
    const std::set<std::string>& alike = sources[results[i]];
    const std::string whole = printable(texts[i]);
    if (alike.size() == 1 || results[i] == whole) continue;
    // Sorted texts share no longer a beginning than their first and last do.
    const size_t common =
        std::ranges::mismatch(*alike.begin(), *alike.rbegin()).in1 - alike.begin()->begin();
    const size_t separator =
        common == 0 ? std::string::npos : whole.find_last_of("./ ", common - 1);
    const std::string rest =
        ".." + whole.substr(separator == std::string::npos ? 0 : separator + 1);
    results[i] = shortened(rest, width);
  }
  // What is still ambiguous stays whole, even if that makes its line too long.
  sources.clear();
  for (size_t i = 0; i < texts.size(); ++i) sources[results[i]].insert(texts[i]);
  for (size_t i = 0; i < texts.size(); ++i) {
    if (sources[results[i]].size() > 1) results[i] = printable(texts[i]);
  }
  return results;
}

std::string clipped(std::string_view text, int width) {
  std::string whole = printable(text);
  if (display_width(whole) <= width) return whole;
  const std::vector<Character> all = characters_of(whole);
  return whole.substr(0, bytes_that_fit(all.begin(), all.end(), width - 2)) + "..";
}

std::string wrapped(std::string_view text, std::string_view lead, int width) {
  std::string result = printable(lead);
  const int indent = display_width(result);
  const std::string whole = printable(text);
  int used = 0;
  bool in_command = false;
  std::string_view word;
  for (size_t at = 0; at <= whole.size(); at += word.size() + 1) {
    const std::string_view rest = std::string_view(whole).substr(at);
    word = rest.substr(0, word_length(rest, in_command || word.starts_with("--")));
    const bool goes_on =
        word == kCommandStart || (in_command && closing_backtick(word) == std::string_view::npos);
    const int length = display_width(word);
    if (used > 0 && indent + used + 1 + length + (goes_on ? 2 : 0) > width) {
      result += (in_command ? " \\\n" : "\n") + std::string(indent, ' ');
      used = 0;
    }
    result.append(used > 0 ? " " : "").append(word);
    used += length + (used > 0 ? 1 : 0);
    in_command = goes_on;
  }
  return result + '\n';
}

std::vector<TextPart> split_at_commands(std::string_view text) {
  std::vector<TextPart> parts;
  size_t done = 0;
  std::optional<size_t> start;
  std::string_view word;
  for (size_t at = 0; at < text.size(); at += word.size() + 1) {
    word = text.substr(at, word_length(text.substr(at), start.has_value()));
    if (!start) {
      if (word == kCommandStart) start = at;
    } else if (const size_t end = closing_backtick(word); end != std::string_view::npos) {
      parts.push_back({text.substr(done, *start - done)});
      parts.push_back({text.substr(*start + 1, at + end - *start - 1), true});
      done = at + end + 1;
      start.reset();
    }
  }
  parts.push_back({text.substr(done)});
  return parts;
}

std::string shell_word(const std::string& word) {
  if (printable(word) == word) return shell_quoted(word);
  // Within $'...' a shell turns the escapes that `printable` writes back into what they stand for.
  std::string escaped;
  for (const char c : word) {
    if (c == '\'' || c == '\\') escaped += '\\';
    escaped += c;
  }
  return "$'" + printable(escaped) + '\'';
}

}  // namespace netlap
