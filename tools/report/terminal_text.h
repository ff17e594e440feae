#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace netlap {

/// Control characters, direction overrides and bytes that are not UTF-8, spelled out as \xNN or
/// \uNNNN, so that a name from a file cannot act on the terminal or start a line of its own.
std::string printable(std::string_view text);

/// The columns that printable text takes.
int display_width(std::string_view text);

/// Printable text in at most `width` columns. What is too long loses its middle.
std::string shortened(std::string_view text, int width);

/// The same for several names, of which those that differ stay different: they lose the beginning
/// that they share, or if that is not enough, nothing.
std::vector<std::string> shortened_apart(const std::vector<std::string>& texts, int width);

/// Like `shortened`, but it loses its end.
std::string clipped(std::string_view text, int width);

/// Printable text broken at spaces into lines that fit the width, each ending with a newline. The
/// first starts with `lead`, and the others with as many spaces. Commands stay safe to paste: an
/// option's quoted value is never broken, and a `netlap ...` command in backticks only after a
/// backslash.
std::string wrapped(std::string_view text, std::string_view lead, int width);

struct TextPart {
  std::string_view text;
  bool is_command = false;
};

/// The `netlap ...` commands of a text, without their backticks, and the prose around them.
std::vector<TextPart> split_at_commands(std::string_view text);

/// The word, quoted where that is needed to paste it into a shell.
std::string shell_word(const std::string& word);

}  // namespace netlap
