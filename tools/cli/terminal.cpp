#include "tools/cli/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <set>
#include <system_error>

#include "runtime/base/notice.h"
#include "runtime/base/stopwatch.h"
#include "tools/cli/arguments.h"

namespace netlap {
namespace {

bool stdout_reserved = false;

/// 0 if `descriptor` is not a terminal.
int columns_of(int descriptor) {
  winsize size{};
  return ioctl(descriptor, TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

std::string printable_lines(std::string_view text) {
  return join(split(text, '\n'), "\n", printable);
}

void write_stderr(const std::string& text) { std::fputs(text.c_str(), stderr); }

/// Lines after the first are indented, so that a name in a message cannot pose as another message.
void write_message(std::string_view message) {
  write_stderr("netlap: " + join(split(message, '\n'), "\n  ", printable) + '\n');
}

class StderrReporter {
 public:
  void notice(const std::string& text) {
    if (!said_.insert(text).second) return;
    progress("");
    write_message(text);
  }

  void progress(const std::string& text) {
    constexpr double kSecondsBetweenLogLines = 5;
    if (columns_ > 0) {
      if (showing_ || !text.empty()) write_stderr("\r" + shortened(text, columns_ - 1) + "\x1b[K");
      showing_ = !text.empty();
    } else if (!text.empty() && since_line_.seconds() >= kSecondsBetweenLogLines) {
      write_message(text);
      since_line_ = {};
    }
  }

 private:
  static bool is_dumb() {
    const char* kind = std::getenv("TERM");
    return kind != nullptr && std::string_view(kind) == "dumb";
  }

  int columns_ = is_dumb() ? 0 : columns_of(STDERR_FILENO);
  bool showing_ = false;
  Stopwatch since_line_;
  std::set<std::string> said_;
};

}  // namespace

int terminal_width() {
  const char* stated = std::getenv("COLUMNS");
  auto width = stated != nullptr ? std::strtol(stated, nullptr, 10) : 0;
  if (width <= 0) width = columns_of(STDOUT_FILENO);
  return width > 0 ? static_cast<int>(std::clamp(width, 40L, 10'000L)) : 120;
}

void print_text(std::string_view text) {
  if (!stdout_reserved) write_stdout(printable_lines(text));
}

void reserve_stdout(bool reserved) { stdout_reserved = reserved; }

void write_stdout(std::string_view bytes) {
  progress("");
  if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) != bytes.size() ||
      std::fflush(stdout) != 0) {
    fail("cannot write to stdout: {}", std::generic_category().message(errno));
  }
}

void report_to_stderr() {
  const auto reporter = std::make_shared<StderrReporter>();
  set_listener({[reporter](const std::string& text) { reporter->notice(text); },
                [reporter](const std::string& text) { reporter->progress(text); }});
}

void print_error(std::string_view message) {
  progress("");
  write_message(fmt::format("error: {}", message));
}

}  // namespace netlap
