#include "models/transcribe/transcript.h"

#include <cmath>

#include "runtime/base/text.h"

namespace netlap {
namespace {

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

/// In both formats an empty line would end the cue.
std::string on_one_line(std::string text) {
  for (char& c : text) {
    if (static_cast<unsigned char>(c) < ' ') c = ' ';
  }
  return text;
}

std::string cue(const Segment& segment, char decimal_mark, const std::string& text) {
  return fmt::format("{} --> {}\n{}\n\n", clock_time(segment.start, decimal_mark),
                     clock_time(segment.end, decimal_mark), on_one_line(text));
}

}  // namespace

std::string clock_time(double seconds, char decimal_mark) {
  const int64_t ms = std::llround(seconds * 1000);
  return fmt::format("{:02}:{:02}:{:02}{}{:03}", ms / 3'600'000, ms / 60'000 % 60, ms / 1000 % 60,
                     decimal_mark, ms % 1000);
}

std::string srt_text(const Transcript& transcript) {
  std::string result;
  int number = 0;
  for (const Segment& segment : transcript.segments) {
    // SubRip has no escapes, and players take a line with an arrow for the times of a new cue.
    std::string text = segment.text;
    while (text.find("-->") != std::string::npos) text = replaced(text, "-->", "->");
    result += fmt::format("{}\n{}", ++number, cue(segment, ',', text));
  }
  return result;
}

std::string vtt_text(const Transcript& transcript) {
  std::string result = "WEBVTT\n\n";
  for (const Segment& segment : transcript.segments) {
    const std::string text = replaced(segment.text, "&", "&amp;");
    result += cue(segment, '.', replaced(replaced(text, "<", "&lt;"), ">", "&gt;"));
  }
  return result;
}

}  // namespace netlap
