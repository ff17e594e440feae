#pragma once

#include <string>
#include <vector>

namespace netlap {

/// A phrase, with its times in seconds from the start of the recording.
struct Segment {
  double start = 0;
  double end = 0;
  std::string text;  ///< UTF-8, never empty, without spaces at its ends
};

struct Transcript {
  std::string text;
  std::string language;  ///< a code such as "en"; empty if the model does not say
  std::vector<Segment> segments;
};

/// "01:02:03.450".
std::string clock_time(double seconds, char decimal_mark = '.');

/// The segments as SubRip subtitles.
std::string srt_text(const Transcript& transcript);
/// The segments as WebVTT subtitles.
std::string vtt_text(const Transcript& transcript);

}  // namespace netlap
