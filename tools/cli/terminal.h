#pragma once

#include <string>
#include <string_view>

#include "runtime/base/text.h"
#include "tools/report/terminal_text.h"

namespace netlap {

/// $COLUMNS, or else that of the terminal on stdout, or else 120.
int terminal_width();

/// Wraps to that width.
inline std::string wrapped(std::string_view text, std::string_view lead = "") {
  return wrapped(text, lead, terminal_width());
}

/// Writes results to stdout, with control characters other than newline escaped. Pass a name that
/// might hold a newline through `printable` first. Silent while stdout is reserved.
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
