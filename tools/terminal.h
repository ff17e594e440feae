#pragma once

#include <string>
#include <string_view>

#include "runtime/text.h"

namespace netlap {

/// Control characters, direction overrides and bytes that are not UTF-8, spelled out as \xNN or
/// \uNNNN, so that a name from a file cannot act on the terminal or start a line of its own.
std::string printable(std::string_view text);

/// The columns that printable text takes.
int display_width(std::string_view text);

/// Printable text in at most `width` columns. What is too long loses its middle.
std::string shortened(std::string_view text, int width);

/// The same, but it loses its end.
std::string clipped(std::string_view text, int width);

/// $COLUMNS, or else that of the terminal on stdout, or else 120.
int terminal_width();

/// Printable text broken at spaces into lines that fit the width, each ending with a newline.
/// The first starts with `lead`, and the others with as many spaces.
std::string wrapped(std::string_view text, std::string_view lead = "",
                    int width = terminal_width());

/// Writes results to stdout, made printable but for their newlines. Pass a name that might hold
/// a newline through `printable` first. Silent while stdout is reserved.
void print_text(std::string_view text);

template <class... Args>
void print_line(fmt::format_string<Args...> line, Args&&... args) {
  print_text(printable(fmt::format(line, std::forward<Args>(args)...)) + '\n');
}

/// Keeps stdout for `write_stdout` alone.
void reserve_stdout(bool reserved);
/// Writes the bytes as they are. Throws an InputError if they cannot be written.
void write_stdout(std::string_view bytes);

/// Sends the library's notices and progress to stderr. On a terminal, progress rewrites one line;
/// elsewhere it adds a line every few seconds.
void report_to_stderr();
void print_error(std::string_view message);

}  // namespace netlap
